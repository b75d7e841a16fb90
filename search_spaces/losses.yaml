# Every setting of the loss. Trials differ in nothing else, so they can share a warm start.
loss.smoothing: {uniform: [0.0, 0.2]}
loss.weight_exponent: {uniform: [0.0, 1.0]}
loss.focal: {choice: [0, 1, 2]}
loss.contrastive: {choice: [0, 0.1, 0.5]}
windows.stride: {choice: [64, 128, 256]}
