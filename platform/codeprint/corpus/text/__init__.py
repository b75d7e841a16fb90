"""Code as text: its normal form, its language and its comments."""
