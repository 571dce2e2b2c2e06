"""The one pipeline that every writing command uses. Start at `run`."""
