"""Read and write benchmarks, and tuning by measurement."""
