# NOC-REK on SigLIP regions, small enough for two CPU cores.
# Every key is described in docs/training.md.
model:
  checkpoint: sentence-transformers/all-MiniLM-L6-v2
  layers: 3
optim:
  epochs: 7
  batch_size: 16
