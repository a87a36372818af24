"""What is worked out from a run's log: its scores, its epochs and its warnings."""
