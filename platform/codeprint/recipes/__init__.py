"""Recipes: the shipped ones, reading them, and overriding their settings."""
