# For a laptop: the light members, and the first layer of a small ModernBERT.
light: [ngrams, style, habits]
encoder:
  backbone: ibm-granite/granite-embedding-small-english-r2
  layers: 1
  pooling: mean
  dropout: 0
  attention_dropout: 0
windows: {size: 256, stride: 128}
sampling: {thin_to: 0.5}
train: {batch: 16, epochs: 2, lr: 1.0e-3, warmup: 0.1}
search:
  space: default
  trials: 4
  share: 0.25
  epochs: 1
  warm_share: 0.5
  grace_steps: 10
