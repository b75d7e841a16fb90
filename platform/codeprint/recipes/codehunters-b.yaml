# Dumitru et al. (CodeHunters): subtask B. See docs/papers.md.
windows: {size: 192, limit: 1, train: first, validation: first}
loss: {smoothing: 0, weight_exponent: 0.5, formula: torch}
sampling: {majority_share: 0.7, redraw: false}
train:
  batch: 64  # 16 a device, accumulated twice, on 2 devices
  epochs: 4
  lr: 2.0e-5
  weight_decay: 0.02
  schedule: cosine
  warmup: 0.1
encoder: {backbone: microsoft/unixcoder-base, pooling: builtin}
ensemble: {vote: majority}
