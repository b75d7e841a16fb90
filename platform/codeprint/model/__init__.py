"""Encoders, the packed path through them, and the folder that stores one."""
