# The baseline of Online Vocabulary Expansion: `vis2w` without its converters.
base: vis2w
model:
  family: updown
