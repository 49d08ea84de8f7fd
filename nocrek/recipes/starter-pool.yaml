# The second half of the starter model's training: it goes on from a run of `starter`, with model-labelled photos of
# pets, products and homes in the split `pool`.
base: starter
finetune: true
train_split: train,pool
model:
  min_word_count: 6
text:
  share: 0.3
  late_share: 0.2
loss:
  captions_per_photo: 3
optim:
  lr: 3e-4
  new_lr: 5e-4
decoding:
  length_penalty: 0.7
