"""Sources that are other sources, changed on the way: chosen, cut, renamed or recoded."""
