# ICI's method on a one-layer encoder with short windows, and members that each change one
# thing. docs/papers.md has the command and the results.
encoder: {backbone: ibm-granite/granite-embedding-small-english-r2, layers: 1}
windows: {size: 128, stride: 64, validation: first}
loss: {smoothing: 0.05, weight_exponent: 0.5, formula: torch}
train: {batch: 16, epochs: 2, lr: 1.0e-3}
members:
  reference: {}
  truncation:
    windows: {train: first, limit: 1}
  no-weights:
    loss: {weight_exponent: 0}
  no-comments:
    encoder: {strip_comments: true}
  focal:
    loss: {focal: 2}
  contrastive:
    loss: {contrastive: 0.2}
