# Around NOC-REK's published settings, for GPUs. It needs ROI features and knowledge=, as `paper` does.
recipe: paper
trials: 16
grace_epochs: 10
reduction: 3
space:
  scst.alpha: {low: 0, high: 1}
  optim.lr: {low: 1.0e-5, high: 1.0e-4, log: true}
  scst.lr: {low: 2.0e-7, high: 4.0e-6, log: true}
  loss.padding_ratio: {low: 0, high: 0.5}
