"""The job queue, the worker processes that empty it, and the sweeps and forks that fill it."""
