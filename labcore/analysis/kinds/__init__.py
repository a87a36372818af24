"""The declared analyses. Each is a generator of ever finer results, and sees only a `Subject`."""
