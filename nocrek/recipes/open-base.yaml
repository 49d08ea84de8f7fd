# Both stages of `open` with BERT-base, for full COCO on GPUs. It has not been run at that size.
base: open-scst
model:
  checkpoint: google-bert/bert-base-uncased
  layers: 12
  caption_regions: 14
  min_word_count: 5
optim:
  epochs: 12
  batch_size: 128
  lr: 1e-4
  new_lr: 4e-4
scst:
  epochs: 5
  batch_size: 64
  lr: 1e-5
