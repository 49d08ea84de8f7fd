# The space of open.yaml with very short runs: a first look on two cores, not a way to a good model.
recipe: open-scst
trials: 8
concurrent: 2
settings:
  optim.epochs: 2
  optim.epoch_photos: 800
  scst.epochs: 1
  scst.epoch_photos: 320
  decoding.beam: 2
  keep_checkpoints: 1
space:
  scst.alpha: {low: 0, high: 0.6}
  optim.lr: {low: 1.0e-4, high: 1.5e-3, log: true}
  scst.lr: {low: 1.0e-5, high: 2.0e-4, log: true}
  loss.padding_ratio: {low: 0, high: 0.5}
