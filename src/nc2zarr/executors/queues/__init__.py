"""Batch systems: what to write in a job script, and how to submit, watch and cancel it."""
