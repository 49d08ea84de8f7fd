# NOC-REK as published, for GPUs. It needs ROI features, and a knowledge store with Wiktionary's definitions.
extractor: null
model:
  checkpoint: google-bert/bert-base-uncased
  layers: 12
  keys: google-bert/bert-base-uncased
  caption_regions: 50
  masked: true
  step_one_words: 35
  step_one_tags: 20
  feature_dropout: 0
loss:
  only_tagged: true
  label_smoothing: 0
  # The paper's batch is 128 captions, and its epoch has five for each photo.
  captions_per_photo: 1
optim:
  epochs: 150
  batch_size: 128
  lr: 3e-5
  new_lr: 3e-5
scst:
  epochs: 25
  batch_size: 6
  lr: 8e-7
  alpha: 0.3
  only_targets: false
  baseline: greedy
decoding:
  max_words: 34
  force_threshold: 6
  entry_bonus: 0
  repeat_penalty: 0
