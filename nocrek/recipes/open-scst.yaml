# Both stages of `open`. The starter model is trained with this; start=MODEL skips stage 1.
base: open
scst:
  epochs: 3
