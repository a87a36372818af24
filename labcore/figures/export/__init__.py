"""Figures as files and downloads, and the requests that name them."""
