"""Build obstore's client for a bucket or a web site."""

import base64
import datetime
import os
import urllib.parse
from pathlib import Path
from typing import Any

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from nc2zarr.errors import RefusedError
from nc2zarr.storage.aws import Access, find_access
from nc2zarr.storage.settings import Settings, is_on
from nc2zarr.version import __version__

_AZURE_VARIABLES = {
    "AZURE_STORAGE_ACCOUNT": "account_name",
    "AZURE_STORAGE_KEY": "account_key",
}
_AZURE_CONNECTION = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}


def resolve_access(settings: Settings) -> Access:
    """Add to the options what the environment and the user's files say."""
    options = settings.store_options
    if settings.kind == "s3":
        return find_access(settings.place, options)
    if settings.kind == "az":
        return Access(_azure_environment() | options)
    return Access(options)


def _azure_environment() -> dict[str, str]:
    """Read the variables of the `az` command that obstore does not know."""
    connection = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    parts = dict(part.split("=", 1) for part in connection.split(";") if "=" in part)
    found = {key: os.environ[name] for name, key in _AZURE_VARIABLES.items() if name in os.environ}
    return found | {key: parts[name] for name, key in _AZURE_CONNECTION.items() if name in parts}


def connect(settings: Settings, access: Access, retries: int) -> Any:
    """Return a store at the root of the bucket or site. It sends nothing yet."""
    config: Any = dict(access.config)
    common: dict[str, Any] = {
        "client_options": _client_options(settings, config),
        "retry_config": {"max_retries": retries, "retry_timeout": datetime.timedelta(minutes=4)},
    }
    if settings.kind == "https":
        if login := _web_login(settings.place, config.get("bearer_token")):
            common["client_options"]["default_headers"] = {"Authorization": login}
        return HTTPStore(settings.place, **common)
    if settings.kind == "gs":
        return GCSStore(settings.place, config=config, **common)
    if settings.kind == "az":
        container, _, host = settings.place.partition("@")
        config |= {"account_name": host.partition(".")[0]} if host else {}
        return AzureStore(container, config=config, **common)
    if "endpoint" in config:
        # Otherwise AWS_ENDPOINT_URL_S3 would win over the option.
        config["aws_endpoint_url_s3"] = config["endpoint"]
    # Left to itself, obstore would pair the given keys with the environment's session token.
    provider: Any = None if is_on(config.get("skip_signature")) else access.keys
    return S3Store(settings.place, config=config, credential_provider=provider, **common)


def _web_login(url: str, token: str | None) -> str | None:
    parts = urllib.parse.urlsplit(url)
    if token or parts.username is None:
        return token and f"Bearer {token}"
    pair = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return f"Basic {base64.b64encode(pair).decode()}"


def _client_options(settings: Settings, config: dict[str, str]) -> dict[str, Any]:
    address = config.get("endpoint") or config.get("base_url")
    if address and not address.lower().startswith(("http://", "https://")):
        raise RefusedError("The storage endpoint must start with https:// or http://.")
    options: dict[str, Any] = {
        "allow_http": (address or settings.place).lower().startswith("http://"),
        "connect_timeout": "10s",
        # A large object on a slow line takes as long as it takes; only silence is a fault.
        "timeout": "1d",
        "read_timeout": "5min",
        "user_agent": f"nc2zarr/{__version__}",
        **settings.client_options,
    }
    for key in ("connect_timeout", "read_timeout"):
        options[key] += "s" if options[key].isdecimal() else ""
    bundle = os.environ.get("AWS_CA_BUNDLE") if settings.kind == "s3" else None
    if bundle := options.get("root_certificate", bundle):
        try:
            options["root_certificate"] = Path(bundle).expanduser().read_bytes()
        except OSError as error:
            raise RefusedError(f"Can't read the certificate {bundle}: {error.strerror}.") from None
    return options
