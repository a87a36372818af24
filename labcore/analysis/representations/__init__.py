"""What any model's hidden layers give, and the mathematics of it. It knows nothing of runs."""
