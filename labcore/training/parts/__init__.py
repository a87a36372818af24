"""What the loop and the learner are built from."""
