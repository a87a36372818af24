"""Analyses: what is measured of the loss landscape after training, at stored checkpoints."""
