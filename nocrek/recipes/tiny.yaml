# For a few dozen photos, as in the demo.
base: open
model:
  layers: 2
  min_word_count: 1
optim:
  epochs: 10
  batch_size: 8
