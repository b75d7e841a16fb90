# The organisers' baseline for SemEval-2026 Task 13: CodeBERT, truncation and a plain loss.
windows: {size: 512, limit: 1, train: first, validation: first}
loss: {smoothing: 0, weight_exponent: 0}
train:
  batch: 16
  epochs: 3
  lr: 2.0e-5
  weight_decay: 0.01
  schedule: linear
  warmup: 0.005  # about 500 steps on 500,000 rows
encoder: {backbone: microsoft/codebert-base, pooling: builtin}
ensemble: {vote: majority}
