"""Planes in weight space: how they are chosen, and the loss on them."""
