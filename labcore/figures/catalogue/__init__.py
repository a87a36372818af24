"""The figures, in a file for each topic. Each registers itself."""
