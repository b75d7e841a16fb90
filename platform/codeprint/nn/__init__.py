"""The neural network: backbones, the packed path through them, and scoring."""

# Files of a backbone. Their names are here so that they can be had without importing torch.
CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
HEAD = "head.safetensors"  # Only a trained member has it.
