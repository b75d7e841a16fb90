# For a laptop: the first layers of a small ModernBERT. Members that pool the last token of a long
# window and members that average a short one make different mistakes.
encoder:
  backbone: ibm-granite/granite-embedding-small-english-r2
  dropout: 0
  attention_dropout: 0
windows: {size: 512, stride: 256}
train: {batch: 16, epochs: 2, warmup: 0.1}
members:
  last-1:
    encoder: {layers: 1, pooling: last}
    train: {lr: 1.0e-3}
  last-2:
    encoder: {layers: 2, pooling: last}
    train: {lr: 6.0e-4}
  mean-2:
    encoder: {layers: 2, pooling: mean}
    windows: {size: 128, stride: 64}
    train: {lr: 6.0e-4, epochs: 3}
search:
  space: default
  trials: 6
  share: 0.5
  epochs: 1
  grace_steps: 25
