"""The stages: the layer that runs the rest on Ray."""
