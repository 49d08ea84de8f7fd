# How the starter model is trained: `open`, with captions that have no photos in the split `text`.
base: open
precision: mixed
model:
  min_word_count: 10
  grounding: true
text:
  split: text
  share: 0.85
  late_share: 0.5
optim:
  epochs: 3
retrieval:
  definition_offset: 0
decoding:
  entry_bonus: 0
