# Compares encoders. The best trial on each is kept, so `ensemble` can take them from the search.
encoder.backbone:
  choice:
    - answerdotai/ModernBERT-base
    - ibm-granite/granite-embedding-small-english-r2
    - distilbert/distilroberta-base
train.lr: {log: [2.0e-5, 5.0e-4]}
windows.stride: {choice: [128, 256]}
