"""The training loop and its parts: the plan of steps, losses and checkpoints."""
