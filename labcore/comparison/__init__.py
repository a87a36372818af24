"""Runs grouped by what differs in their configs, with statistics over seeds."""
