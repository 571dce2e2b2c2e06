"""Where tasks run. Executors know nothing of NetCDF or Zarr."""
