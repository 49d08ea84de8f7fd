# Its train split holds held-out COCO's val and test photos: never score a model from one on the other.
credit: "MS COCO 2014 (Lin et al.; annotations CC BY 4.0), split by Karpathy and Fei-Fei"
files:
  - url: https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip
  - url: http://images.cocodataset.org/annotations/annotations_trainval2014.zip
    checksum: md5:0a379cfc70b0e71301e0f377548639bd
  - url: http://images.cocodataset.org/zips/train2014.zip
    checksum: md5:0da8c0bd3d6becc4dcb32757491aca88
    photos: true
  - url: http://images.cocodataset.org/zips/val2014.zip
    checksum: md5:a3d79f5ed8d289b7a7554ce06a5782b3
    photos: true
prepare:
  - >-
    {folder}/dataset_coco.json --boxes {folder}/annotations/instances_train2014.json
    --boxes {folder}/annotations/instances_val2014.json --output {folder}/shards
