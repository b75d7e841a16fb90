"""A saved model, and how its members' logits become one prediction."""
