# Goes on from the starter, or from start=MODEL, on a few hundred captioned photos of your own.
finetune: true
extractor: null
val_share: 0.15
model:
  min_word_count: 1
optim:
  epochs: 4
  batch_size: 8
  lr: 1e-4
  new_lr: 1e-4
