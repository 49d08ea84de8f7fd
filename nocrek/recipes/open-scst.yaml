# Both stages of `open`; start=MODEL skips stage 1. These are the best settings on coco-mini val (see docs/results.md).
base: open
scst:
  epochs: 2
  draw: beam
  alpha: 0.05
  invention_penalty: 0.05
