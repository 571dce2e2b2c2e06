"""Threshold queries. Start at `run`."""
