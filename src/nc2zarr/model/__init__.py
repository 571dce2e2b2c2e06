"""Values and arithmetic. No I/O."""
