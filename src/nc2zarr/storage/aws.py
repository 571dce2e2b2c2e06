"""Find the keys, region and endpoint for an S3 bucket where the AWS command line finds them.

obstore reads environment variables but no profiles, and ignores AWS_EC2_METADATA_DISABLED. So
botocore runs the chain, unless the keys are given outright.
"""

import datetime
import os
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nc2zarr.errors import RefusedError
from nc2zarr.storage.settings import is_on

_AMAZON = "https://s3.amazonaws.com"
# botocore renews keys from 15 minutes before they expire, so it is asked well within that time.
_ASK_AGAIN = datetime.timedelta(minutes=8)


@dataclass(frozen=True, repr=False)
class Access:
    """`config` is for obstore. `chain` is botocore's credentials, unless `config` has the keys."""

    config: dict[str, str]
    chain: Any = None

    def keys(self) -> dict[str, Any]:
        """Return the current keys, as obstore asks of a credential provider."""
        if self.chain is None:
            given = {key: self.config[key] for key in ("access_key_id", "secret_access_key")}
            return {**given, "token": self.config.get("session_token"), "expires_at": None}
        current = self.chain.get_frozen_credentials()
        return {
            "access_key_id": current.access_key,
            "secret_access_key": current.secret_key,
            "token": current.token,
            "expires_at": datetime.datetime.now(datetime.UTC) + _ASK_AGAIN,
        }


def find_access(bucket: str, options: Mapping[str, str]) -> Access:
    """Complete the given options. With no keys anywhere, requests go unsigned."""
    config = _from_environment(options) | dict(options)
    if ("access_key_id" in config) != ("secret_access_key" in config):
        raise RefusedError("Give both access_key_id and secret_access_key, or neither.")
    profile = config.pop("profile", None)
    settled = "access_key_id" in config or is_on(config.get("skip_signature"))
    chain = None
    if profile or not settled or ("endpoint" not in config and _has_config_file()):
        found, chain = _from_profile(profile, with_keys=not settled)
        config = found | config
        if chain is None and not settled:
            config["skip_signature"] = "true"
    if "endpoint" not in config and "region" not in options:
        config["region"] = bucket_region(bucket) or config.get("region", "us-east-1")
    return Access(config, chain)


def _from_environment(options: Mapping[str, str]) -> dict[str, str]:
    names = {
        "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
        "skip_signature": ("AWS_SKIP_SIGNATURE",),
    }
    if not {"profile", "access_key_id", "secret_access_key"} & options.keys():
        keys = ("access_key_id", "secret_access_key", "session_token")
        names |= {key: (f"AWS_{key.upper()}",) for key in keys}
    return {
        key: os.environ[variable]
        for key, variables in names.items()
        for variable in reversed(variables)
        if os.environ.get(variable)
    }


def _has_config_file() -> bool:
    return os.path.exists(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")))


def _from_profile(profile: str | None, *, with_keys: bool) -> tuple[dict[str, str], Any]:
    import botocore.exceptions
    import botocore.session

    try:
        session = botocore.session.Session(profile=profile)
        section = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(section.get("services"), {})
        chain = session.get_credentials() if with_keys else None
        if chain is not None:
            chain.get_frozen_credentials()  # an expired login is reported now, and by name
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        raise RefusedError(f"Can't get AWS credentials: {error}") from None
    found = {
        "region": section.get("region"),
        "endpoint": services.get("s3", {}).get("endpoint_url") or section.get("endpoint_url"),
    }
    return {key: value for key, value in found.items() if value}, chain


def bucket_region(bucket: str, service: str = _AMAZON) -> str | None:
    """Ask where a bucket is. S3 tells anyone, in a header, even as it refuses or redirects."""
    request = urllib.request.Request(f"{service}/{bucket}", method="HEAD")
    try:
        with urllib.request.urlopen(request, timeout=5) as response:
            headers = response.headers
    except urllib.error.HTTPError as error:
        headers = error.headers
    except OSError:
        return None
    region: str | None = headers.get("x-amz-bucket-region")
    return region
