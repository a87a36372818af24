"""The function that is measured: a private copy of a model, with its loss and its data."""
