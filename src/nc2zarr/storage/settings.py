"""Sort `--storage-option` settings out: which of them apply to a bucket, under which names."""

from collections.abc import Mapping
from dataclasses import dataclass

from nc2zarr.errors import RefusedError, did_you_mean

CLIENT_KEYS = frozenset(
    {
        "allow_http",
        "allow_invalid_certificates",
        "connect_timeout",
        "proxy_url",
        "read_timeout",
        "root_certificate",
    }
)
_OWN_KEYS = frozenset({"concurrency", "retries"})
_STORE_KEYS = {
    "s3": "access_key_id checksum_algorithm disable_bulk_delete endpoint profile region "
    "request_payer s3_express secret_access_key server_side_encryption session_token "
    "skip_signature sse_bucket_key_enabled sse_customer_key_base64 sse_kms_key_id "
    "unsigned_payload virtual_hosted_style_request",
    "gs": "application_credentials base_url bearer_token service_account service_account_key "
    "skip_signature",
    "az": "account_key account_name authority_host client_id client_secret endpoint "
    "federated_token_file sas_key skip_signature tenant_id token use_azure_cli use_emulator",
    "https": "bearer_token",
}
# The spellings of fsspec and boto3.
_ALIASES = {
    "anon": "skip_signature",
    "anonymous": "skip_signature",
    "endpoint_url": "endpoint",
    "key": "access_key_id",
    "max_retries": "retries",
    "region_name": "region",
    "requester_pays": "request_payer",
    "sas_token": "sas_key",
    "secret": "secret_access_key",
    "timeout": "read_timeout",
}
_KNOWN = CLIENT_KEYS | _OWN_KEYS | {key for keys in _STORE_KEYS.values() for key in keys.split()}


def is_secret(key: str) -> bool:
    """Say whether the value of a storage option, or of an environment variable, must be hidden."""
    name = key.rpartition(".")[2].lower()
    return any(word in name for word in ("key", "secret", "token", "proxy_url", "connection_str"))


@dataclass(frozen=True)
class Settings:
    """How to reach one bucket or web site. `place` is the bucket's name, or the site's URL."""

    kind: str
    place: str
    items: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return f"Settings({self.kind}, {[key for key, _ in self.items]})"

    @property
    def store_options(self) -> dict[str, str]:
        return {key: value for key, value in self.items if key not in CLIENT_KEYS | _OWN_KEYS}

    @property
    def client_options(self) -> dict[str, str]:
        return {key: value for key, value in self.items if key in CLIENT_KEYS}

    def number(self, key: str, default: int) -> int:
        return int(dict(self.items).get(key, default))


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on", "y")


def select_options(kind: str, name: str, options: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return the options for the bucket or host `name`.

    `KEY` applies wherever it has a meaning, `s3.KEY` to one kind of storage, and `NAME.KEY` to
    one bucket or host. The narrower one wins.
    """
    wanted = CLIENT_KEYS | _OWN_KEYS | set(_STORE_KEYS[kind].split())
    parsed = [(*_parse(key, value), value) for key, value in options.items()]
    chosen = {
        key: value
        for level in ("", kind, name)
        for scope, key, value in parsed
        # A token that is meant for Google must not go to whichever web site an input is on.
        if scope == level and key in wanted and (scope or (kind, key) != ("https", "bearer_token"))
    }
    return tuple(sorted(chosen.items()))


def _parse(given: str, value: str) -> tuple[str, str]:
    scope, _, key = given.strip().rpartition(".")
    key = key.lower().replace("-", "_")
    for prefix in ("aws_", "google_", "azure_storage_", "azure_"):
        key = key.removeprefix(prefix)
    key = _ALIASES.get(key, key)
    if key not in _KNOWN:
        raise RefusedError(f"There is no storage option '{key}'. {did_you_mean(key, _KNOWN)}")
    least = int(key == "concurrency")
    if key in _OWN_KEYS and not (value.isdecimal() and least <= int(value[:9]) <= 1000):
        raise RefusedError(f"The storage option {key} is a whole number from {least} to 1000.")
    return scope, key
