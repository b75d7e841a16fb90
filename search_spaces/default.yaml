# The three settings that matter most on an imbalanced corpus of long files.
loss.smoothing: {uniform: [0.0, 0.2]}
loss.weight_exponent: {uniform: [0.0, 1.0]}
windows.stride: {choice: [64, 128, 256]}
