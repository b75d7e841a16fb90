"""Predicting with a loaded model, and writing the predictions."""
