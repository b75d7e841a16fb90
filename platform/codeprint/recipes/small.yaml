# For a laptop: the first one, two and three layers of a small ModernBERT.
encoder:
  backbone: ibm-granite/granite-embedding-small-english-r2
  pooling: mean
  dropout: 0
  attention_dropout: 0
windows: {size: 256, stride: 128}
train: {batch: 16, epochs: 2, warmup: 0.1}
members:
  granite-1:
    encoder: {layers: 1}
    train: {lr: 1.0e-3}
  granite-2:
    encoder: {layers: 2}
    windows: {size: 128, stride: 64}
    train: {lr: 6.0e-4, epochs: 3}
  granite-3:
    encoder: {layers: 3}
    train: {lr: 4.0e-4}
search:
  space: default
  trials: 6
  epochs: 1
  grace_steps: 25
