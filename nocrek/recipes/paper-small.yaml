# NOC-REK's BERT keys with a key map, and the transformer and objective of `open`, for two CPU cores.
# docs/papers.md lists each departure from `paper`.
extractor: null
model:
  layers: 2
  keys: google-bert/bert-base-uncased
  key_map: true
optim:
  epochs: 3
retrieval:
  rarity_penalty: 0.6
  definition_offset: 1
  learned_weight: 0.3
  learned_weight_new: 0
decoding:
  force_threshold: 5
