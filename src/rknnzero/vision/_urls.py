"""Telling a URL from a path, and showing it without its password."""

from __future__ import annotations

import re


def scheme_of(address: str) -> str:
    """Such as "rtsp", or "" for a file."""
    found = re.match(r"([a-z][a-z0-9+]*)://", address, re.IGNORECASE)
    return found[1].lower() if found and found[1].lower() != "file" else ""


def without_secrets(address: str) -> str:
    """It does not parse the URL, since people mistype the scheme, and paste passwords that hold / ? # or @."""
    if not scheme_of(address) and not re.search(r":.*[@=]", address, re.DOTALL):
        return address
    start = re.match(r"(\w+:?/+)?", address).end()  # type: ignore[union-attr]
    # Cameras also take passwords as name=value, under many names. Only a small number, such as a channel, is shown.
    value = re.search(r"=(?!\d\d?(&|$))", address)
    end = value.end() if value else len(address)
    host = max(address.rfind("@"), start)
    return (
        address[:start] + ("***" if host > start else "") + address[host:end] + ("***" if host < end and value else "")
    )
