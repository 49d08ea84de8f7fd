# α, the learning rates of both stages and the padding ratio, with whole runs of `open-scst`. See docs/tuning.md.
recipe: open-scst
trials: 16
space:
  scst.alpha: {low: 0, high: 0.6}
  optim.lr: {low: 1.0e-4, high: 1.5e-3, log: true}
  scst.lr: {low: 1.0e-5, high: 2.0e-4, log: true}
  loss.padding_ratio: {low: 0, high: 0.5}
