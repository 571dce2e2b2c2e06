"""`python -m nc2zarr` is the `nc2zarr` command."""

from nc2zarr.cli.main import main

if __name__ == "__main__":
    main()
