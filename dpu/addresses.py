"""Where a file or folder is: a path, an address in a bucket, or a URL on the web."""

import os
import re
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote, urlparse

from dpu.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]+):(/+)")
_BUCKETS = ("s3", "s3a", "gs", "az", "abfs", "abfss")
_WEB = ("http", "https")
_USER = re.compile(r"[^/?]*@")  # Only on the web: Azure writes container@account.
_PASSWORD = re.compile(r"[^/@\[]*:(?!\d+([/?]|$))[^@]*@")  # A secret key may hold slashes.


def absolute(address: PathLike) -> str:
    """The address as any machine can use it: workers have working directories of their own."""
    text = os.fspath(address)
    if not text:
        raise InputError("A path is empty.")
    start = _SCHEME.match(text)
    scheme = start[1].lower() if start else ""
    if scheme == "file":
        return absolute(unquote(urlparse(text).path))
    if start is None or (start[2] == "/" and scheme not in (*_BUCKETS, *_WEB)):
        return os.path.abspath(Path(text).expanduser())  # noqa: PTH100  (keeps symbolic links)
    if scheme not in (*_BUCKETS, *_WEB):
        raise InputError(
            f"{scheme}:// addresses are not supported; give a path, or an address that starts "
            "with s3://, gs://, az:// or https://."
        )
    rest = text[start.end() :]  # `Path` makes one slash of the two.
    if _PASSWORD.match(rest) or (scheme in _WEB and _USER.match(rest)):
        raise InputError(
            f"A {scheme}:// address holds a user name or password; give credentials in the "
            "environment instead."
        )
    if not rest or rest.startswith(("?", "#")):
        raise InputError(f"{scheme}:// is not followed by a bucket or host.")
    if scheme in _WEB:
        return f"{scheme}://{rest.partition('#')[0]}"
    return f"{scheme}://{re.sub('/+', '/', rest).rstrip('/')}"


def local_path(address: PathLike) -> Path:
    text = absolute(address)
    if is_remote(text):
        raise InputError(f"{shown(text)} must be a path on this machine.")
    return Path(text)


def is_remote(address: str) -> bool:
    return is_web(address) or address.partition("://")[0] in _BUCKETS


def is_web(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def shown(address: str) -> str:
    """For messages and records: without a URL's query, which is where a signature goes."""
    return address.partition("?")[0] if is_web(address) else address


def joined(folder: str, name: str) -> str:
    """`name` as seen from `folder`. An absolute one stays as it is."""
    if "://" in name or name.startswith(("/", "~")):
        return absolute(name)
    return absolute(f"{folder.rstrip('/')}/{name}")


def name_of(address: str) -> str:
    return shown(address).rpartition("/")[2]


def parent_of(address: str) -> str:
    return shown(address).rpartition("/")[0] or "/"
