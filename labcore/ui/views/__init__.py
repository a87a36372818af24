"""Larger parts of pages, each about one thing, such as a run or an experiment."""
