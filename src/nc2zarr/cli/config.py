"""`nc2zarr.toml`: any option, under its flag's name."""

import codecs
import os
import tomllib
from typing import Any

import click

from nc2zarr.errors import RefusedError, did_you_mean

DEFAULT_FILE = "nc2zarr.toml"
_MOST_BYTES = 16 << 20


def read_config(path: str | None) -> dict[str, Any]:
    """Return the settings in a file, or in `nc2zarr.toml` if the current folder has one."""
    if path is None and not os.path.isfile(DEFAULT_FILE):
        return {}
    path = path or DEFAULT_FILE
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise RefusedError(f"{path} is over 16 MiB, so it is not a settings file.")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
        document = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise RefusedError(f"{path} can't be read: {error.strerror}. Check --config.") from None
    except UnicodeDecodeError:
        raise RefusedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RefusedError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    settings = {key.replace("-", "_"): value for key, value in document.items()}
    if len(settings) < len(document):
        raise RefusedError(f"{path} sets an option twice, with '-' and with '_'. Keep one.")
    known = _known_keys()
    for key in sorted(settings.keys() - known):
        raise RefusedError(f"{path}: there is no option '{key}'. {did_you_mean(key, known)}")
    return settings


def setting_name(param: click.Parameter) -> str:
    """Return the key of a flag in the file: its long name."""
    return max(param.opts, key=len).lstrip("-").replace("-", "_")


def _known_keys() -> set[str]:
    from nc2zarr.cli.main import COMMANDS, load_command

    params = (param for name in COMMANDS for param in load_command(name).params)
    keys = {setting_name(param) for param in params if isinstance(param, click.Option)}
    return (keys | {"inputs", "output"}) - {"config"}
