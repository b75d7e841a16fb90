"""The neural network: backbones, the packed path through them, and scoring."""
