credit: "MS COCO 2014 (Lin et al.; annotations CC BY 4.0), split by Hendricks et al., with the ids of Neural Baby Talk"
files:
  - url: http://images.cocodataset.org/annotations/annotations_trainval2014.zip
    checksum: md5:0a379cfc70b0e71301e0f377548639bd
  - url: https://raw.githubusercontent.com/jiasenlu/NeuralBabyTalk/c7158fe9a7f4ade8544f3a78e05da52d96aec891/data/noc_coco/split_noc_coco.json
  - url: http://images.cocodataset.org/zips/train2014.zip
    checksum: md5:0da8c0bd3d6becc4dcb32757491aca88
    photos: true
  - url: http://images.cocodataset.org/zips/val2014.zip
    checksum: md5:a3d79f5ed8d289b7a7554ce06a5782b3
    photos: true
# The lists val_train and test_train are the whole halves (20,252 photos each); val and test are their novel photos alone.
prepare:
  - >-
    {folder}/annotations/captions_train2014.json --boxes {folder}/annotations/instances_train2014.json
    --images {folder}/train2014 --ids {folder}/split_noc_coco.json --id-list train --split train
    --held-out coco --output {folder}/shards
  - >-
    {folder}/annotations/captions_val2014.json --boxes {folder}/annotations/instances_val2014.json
    --images {folder}/val2014 --ids {folder}/split_noc_coco.json --id-list val_train --split val
    --held-out coco --output {folder}/shards
  - >-
    {folder}/annotations/captions_val2014.json --boxes {folder}/annotations/instances_val2014.json
    --images {folder}/val2014 --ids {folder}/split_noc_coco.json --id-list test_train --split test
    --held-out coco --output {folder}/shards
