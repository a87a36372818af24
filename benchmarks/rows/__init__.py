"""The rows of the speed table. Each module has `rows(bench)`, which yields them as measured."""
