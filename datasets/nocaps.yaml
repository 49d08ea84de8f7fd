# For evaluation only. Its ids restart at 0, so keep its shards and features apart from COCO's.
credit: "nocaps (Agrawal et al.; CC BY 2.0), on photos from Open Images"
files:
  - url: https://nocaps.s3.amazonaws.com/nocaps_val_4500_captions.json
    photos_into: val
  - url: https://s3.amazonaws.com/nocaps/nocaps_test_image_info.json
    photos_into: test
prepare:
  - "{folder}/nocaps_val_4500_captions.json --images {folder}/val --split val --output {folder}/shards"
  - "{folder}/nocaps_test_image_info.json --images {folder}/test --split test --output {folder}/shards"
