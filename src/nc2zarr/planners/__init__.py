"""From a schema and wishes to a plan. No I/O."""
