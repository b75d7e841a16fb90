"""The loss and the one training loop."""
