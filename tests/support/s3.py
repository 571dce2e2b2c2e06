"""The S3 server that `.ci/services/s3.sh` starts, and clients for it that are not ours."""

import os
import uuid

from support.needs import need

BUCKET = "test"


def endpoint() -> str:
    """Return the server's address, or skip the test."""
    address = os.environ.get("NC2ZARR_TEST_S3", "")
    need(address.startswith("http://127.0.0.1:"), "needs the S3 server of .ci/services/s3.sh")
    return address


def new_url(name: str = "out.zarr") -> str:
    """Return a place in the bucket that no other test uses."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/{name}"


def options(address: str | None = None) -> dict[str, str]:
    """Return the storage options for the server, or for a proxy in front of it."""
    return {
        "endpoint": address or endpoint(),
        "region": "us-east-1",
        "access_key_id": "dummy-key-id",
        "secret_access_key": "dummy-secret-key",
    }


def flags(address: str | None = None) -> list[str]:
    return [f"--storage-option={key}={value}" for key, value in options(address).items()]


def client(url: str):
    """Return obstore's own client for a place in the bucket."""
    from obstore.store import S3Store

    return S3Store.from_url(url, config=options(), client_options={"allow_http": True})


def zarr_store(url: str):
    """Return a store that zarr and xarray can open."""
    from zarr.storage import ObjectStore

    return ObjectStore(client(url), read_only=True)
