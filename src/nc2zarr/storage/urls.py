"""Tell URLs from paths, and name a URL without the credentials that it may hold."""

import re
import urllib.parse

from nc2zarr.errors import RefusedError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_KINDS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gs",
    "gcs": "gs",
    "az": "az",
    "abfs": "az",
    "abfss": "az",
    "http": "https",
    "https": "https",
}
_WEB_URL = re.compile(r"(https?://)(?:[^/?#\s]*@)?([^?#\s]*)(?:[?#]\S*)?", re.IGNORECASE)


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def kind_of(url: str) -> str:
    """Return 's3', 'gs', 'az' or 'https'. Any other scheme is refused."""
    scheme = url.partition("://")[0].lower()
    if scheme not in _KINDS:
        raise RefusedError(
            f"{scheme}:// is not supported. Use a path, or s3://, gs://, az:// or https://."
        )
    return _KINDS[scheme]


def public(text: str) -> str:
    """Return a location or a message, with the password and query of each web address removed."""
    text = _WEB_URL.sub(r"\1\2", text)
    return re.sub(r"\b((?:s3a?|gc?s|az|abfss?)://)[^/\s:@]*:\S*@", r"\1", text)


def secrets_in(url: str) -> list[str]:
    """Return a web address's password and query."""
    parts = urllib.parse.urlsplit(url)
    return [secret for secret in (parts.password, parts.query) if secret]
