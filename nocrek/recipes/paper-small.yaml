# The features and keys of `paper`, with the transformer and objective of `open`, for two CPU cores.
extractor: null
model:
  layers: 2
  keys: google-bert/bert-base-uncased
  caption_regions: 10
loss:
  only_tagged: true
optim:
  epochs: 2
decoding:
  force_threshold: 6
