"""What one task does to one region."""
