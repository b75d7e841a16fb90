# Give this one 30 trials or more.
train.lr: {log: [1.0e-5, 1.0e-3]}
windows.size: {choice: [128, 256, 512]}
windows.stride: {choice: [64, 128, 256]}
loss.smoothing: {uniform: [0.0, 0.2]}
loss.weight_exponent: {uniform: [0.0, 1.0]}
loss.formula: {choice: [row, torch]}
sampling.majority_share: {choice: [null, 0.5, 0.7]}
