"""Telling a URL from a path, and showing it without its password."""

from __future__ import annotations

import os
import re
import urllib.parse

_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d*)?"


def scheme_of(address: str) -> str:
    """Such as "rtsp", or "" for a file."""
    found = re.match(r"([a-z][a-z0-9+]*)://", address, re.IGNORECASE)
    return found[1].lower() if found and found[1].lower() != "file" else ""


def tidied(address: str) -> str:
    """A path, or a URL that FFmpeg will read as it was meant."""
    if found := re.match(r"file://(localhost(?=/))?", address, re.IGNORECASE):
        path = address[found.end() :]
        return path if os.path.exists(path) else urllib.parse.unquote(path, errors="surrogateescape")
    if not (scheme := scheme_of(address.strip())):
        return address
    rest = address.strip().partition("://")[2]
    # A password that holds / ? or # would make FFmpeg take the user's name for the host, and send the rest there.
    names_a_host = re.match(rf"([^/?#]*@)?{_HOST}([/?]|$)", rest)
    if not names_a_host and (login := re.match(rf"[^/?#:]*:.*?(?=@{_HOST}([/?]|$))", rest)):
        rest = re.sub("[/?#]", lambda sign: f"%{ord(sign[0]):X}", login[0]) + rest[login.end() :]
    return f"{scheme}://{rest}"


def without_secrets(address: str) -> str:
    """It does not parse the URL, since people mistype the scheme, and paste passwords that hold / ? # or @."""
    if not scheme_of(address) and (os.path.exists(address) or not re.search(r":.*[@=]", address, re.DOTALL)):
        return address
    start = re.match(r"(\w+:?/+)?", address).end()  # type: ignore[union-attr]
    # Cameras also take passwords as name=value, under many names. Only a small number, such as a channel, is shown.
    value = re.search(r"=(?!\d\d?(&|$))", address)
    end = value.end() if value else len(address)
    host = max(address.rfind("@"), start)
    return (
        address[:start] + ("***" if host > start else "") + address[host:end] + ("***" if host < end and value else "")
    )
