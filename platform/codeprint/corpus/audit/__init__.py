"""Checks of a corpus: duplicates, label errors and class balance."""
