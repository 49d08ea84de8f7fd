# A fine-tune of the starter, or of start=MODEL. Each trial counts with its best epoch.
recipe: finetune
trials: 8
grace_epochs: 2
space:
  optim.lr: {low: 2.0e-5, high: 5.0e-4, log: true}
  optim.new_lr: {low: 2.0e-5, high: 1.0e-3, log: true}
  decoding.length_penalty: {low: 0.3, high: 1.2}
