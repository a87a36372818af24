"""What several methods share, and mathematics that would crowd a method's own file."""
