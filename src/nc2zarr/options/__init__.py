"""What a user can ask for, declared once for flags, variables, files and Python.

These modules load for `--help`, so they import neither numpy nor anything that does.
"""
