"""Bytes under keys: local folders, buckets and web servers. Nothing here knows Zarr."""
