"""The pipeline, composed. Workflows emit events and never print."""
