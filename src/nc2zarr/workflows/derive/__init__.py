"""Derived variables: the command, and how conversions and appends carry them."""
