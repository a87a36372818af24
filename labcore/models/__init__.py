"""Backbones, and the network that puts a head on one."""
