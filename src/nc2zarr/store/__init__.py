"""The Zarr side: metadata, codecs, chunks, the manifest and the commit."""
