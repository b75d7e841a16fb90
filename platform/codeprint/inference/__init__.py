"""From windows to logits to a vote."""
