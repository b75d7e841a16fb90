# For GPUs and a corpus of the official size: a long-context encoder and two code encoders,
# beside the light members.
encoder: {pooling: mean, attention_dropout: 0}
windows: {size: 512, stride: 256}
sampling: {thin_to: 0.5}
train: {batch: 256, epochs: 10, patience: 3, lr: 6.0e-5}
members:
  modernbert:
    encoder: {backbone: answerdotai/ModernBERT-base}
    windows: {size: 1024}
  unixcoder:
    encoder: {backbone: microsoft/unixcoder-base}
  codebert:
    encoder: {backbone: microsoft/codebert-base}
light: [ngrams, style, habits]
search:
  space: default
  trials: 12
  share: 0.25
  epochs: 4
  warm_share: 0.5
