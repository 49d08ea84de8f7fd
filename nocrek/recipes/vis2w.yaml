# Online Vocabulary Expansion, small enough for two CPU cores. For full COCO, try model.hidden=1024 optim.epochs=20.
extractor: null
model:
  family: vis2w
  hidden: 256
  dropout: 0.2
loss:
  label_smoothing: 0
optim:
  epochs: 3
  new_lr: 3e-3
