# Settings that need no training, for --model (by default the starter).
trials: 24
space:
  decoding.force_threshold: {low: 0, high: 5}
  decoding.most_forced: [0, 1, 2]
  decoding.beam: [1, 3, 5]
  retrieval.top_k: {low: 3, high: 8}
