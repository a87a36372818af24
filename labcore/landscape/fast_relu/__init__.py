"""Closed forms for chains: networks that are one unbranched sequence of layers and ReLUs."""
