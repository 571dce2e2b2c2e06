"""Commands and their output: the only code that prints."""
