# Stage 2 alone. All trials share one stage 1, which is trained first unless start=MODEL names it.
recipe: open-scst
trials: 8
space:
  scst.alpha: {low: 0, high: 0.6}
  scst.lr: {low: 1.0e-5, high: 2.0e-4, log: true}
