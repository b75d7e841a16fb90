"""Detectors that say who wrote a piece of code: a person, or which family of language models."""
