"""The declared models: layers that turn inputs into features, one family to a file."""
