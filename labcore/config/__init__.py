"""Experiments: their keys, the files and presets that describe them, and their runs' names."""
