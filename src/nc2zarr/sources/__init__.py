"""Things that give a schema and fill a buffer."""
