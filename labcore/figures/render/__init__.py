"""The two renderers of a description: `screen` (Plotly) and `paper` (Matplotlib)."""
