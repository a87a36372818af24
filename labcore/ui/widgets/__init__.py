"""Building blocks for any page."""
