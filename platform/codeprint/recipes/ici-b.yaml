# Balmuş and Dura, "Sliding Windows Meet Code Transformers": subtask B. See docs/papers.md.
windows: {size: 512, stride: 256, limit: 32, train: random, validation: first}
loss: {smoothing: 0.05, weight_exponent: 0.5, formula: torch}
train:
  batch: 32
  epochs: 10
  patience: 5
  lr: 2.0e-5
  weight_decay: 0.01
  schedule: linear
  warmup: 0.05
  clip: 1.0
members:
  codebert:
    encoder: {backbone: microsoft/codebert-base, pooling: first}
  unixcoder:
    encoder: {backbone: microsoft/unixcoder-base, pooling: mean}
  starencoder:
    encoder: {backbone: bigcode/starencoder, pooling: last}
ensemble: {vote: majority}
