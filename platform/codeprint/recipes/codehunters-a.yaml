# Dumitru et al. (CodeHunters): subtask A. See docs/papers.md.
windows: {size: 512, limit: 1, train: first, validation: first}
loss: {smoothing: 0, weight_exponent: 1}  # N/(2n), up to a factor that the loss divides out
train:
  batch: 32  # 8 a device, accumulated twice, on 2 devices
  epochs: 3
  patience: 1
  lr: 2.0e-5
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.1
encoder: {backbone: microsoft/unixcoder-base, pooling: builtin}
ensemble: {vote: majority}
