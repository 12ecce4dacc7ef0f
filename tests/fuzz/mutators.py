"""Mutators that know each format, so that damage gets past lengths and checksums. Each maps a file to a file."""

import ast
import contextlib
import copy
import hashlib
import json
import re
import struct

from rknnzero._formats.recording_manifest import array_types, parse, stored_size

NUMBERS = [-(2**31), -129, -1, *range(10), 16, 17, 64, 255, 65536, 2**31 - 1, 2**32 - 1, 2**32, 10**400]
FLOATS = [0.0, -1.0, 0.5, 1e-45, 1e-30, 1e29, 1e308, 5e-324, float("inf"), float("nan")]
TEXTS = ["", "bool", "int8", "uint8", "int16", "int64", "float16", "float32", "dfp", "12", "\0", "\ud800", "é'\"\\"]
VALUES = [*NUMBERS, *FLOATS, *TEXTS, None, True, False, [], [1], [[]], {}]
WORDS = [*(bytes([mark]) for mark in b"\0\xff\n\r '\"\\[]{}(),./=#%-09e"), b"'''", b"\\u0000", b"inf", b"9" * 30]
_MOST_DATA = 1 << 16
_DETAILS_SLOT = 3


def scramble(data, rng):
    """The stand-in for libFuzzer's own mutator."""
    at = rng.randrange(len(data) + 1)
    source = rng.randrange(len(data) + 1)
    new = rng.choice([b"", rng.choice(WORDS), rng.randbytes(1), data[source : source + rng.randrange(40)]])
    return data[:at] + new + data[at + rng.choice([0, 1, len(new), len(new), rng.randrange(40)]) :]


def _places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])


def _edit(tree, rng):
    """Change one value in place, most often to another of its type."""
    places = list(_places(tree))
    parent, key = rng.choice(places)
    old, how = parent[key], rng.randrange(10)
    if how == 0:
        del parent[key]
    elif how == 1 and isinstance(parent, list):
        parent.insert(rng.randrange(len(parent)), copy.deepcopy(old))
    elif how == 2:
        parent[key] = copy.deepcopy(rng.choice(VALUES))
    else:
        pool = VALUES if how % 2 else [other[name] for other, name in places]
        new = rng.choice([value for value in pool if type(value) is type(old)] or VALUES)
        # A fact is stated in several places, which a reader may check against each other.
        for other, name in places if how > 7 else [(parent, key)]:
            if name == key and other[name] == old:
                other[name] = copy.deepcopy(new)
    return tree


def _edit_text(text, rng, scramble, load=json.loads, dump=json.dumps):
    if rng.randrange(4):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError):
            return dump(_edit(load(text.decode()), rng)).encode()
    return scramble(text, rng)


def split_model(data):
    end = 64 + struct.unpack_from("<Q", data, 16)[0]
    return data[:64], data[64:end], data[end + 8 :]


def join_model(header, body, block):
    return header[:16] + struct.pack("<Q", len(body)) + header[24:] + body + struct.pack("<Q", len(block)) + block


def edit_body_text(body, change, slot=_DETAILS_SLOT):
    """The changed text goes at the body's end, and the slot points there."""
    (table,) = struct.unpack_from("<I", body)
    fields = table - struct.unpack_from("<i", body, table)[0]
    field = table + struct.unpack_from("<H", body, fields + 4 + 2 * slot)[0]
    start = field + struct.unpack_from("<I", body, field)[0]
    end = start + 4 + struct.unpack_from("<I", body, start)[0]
    text = change(body[start + 4 : end])
    kept = body[:start] if end + 1 == len(body) else body
    pointed = kept[:field] + struct.pack("<I", len(kept) - field) + kept[field + 4 :]
    return pointed + struct.pack("<I", len(text)) + text + b"\0"


def model(data, rng, scramble):
    with contextlib.suppress(struct.error):
        header, body, block = split_model(data)
        how = rng.randrange(8)
        if how < 3:
            return join_model(header, body, _edit_text(block, rng, scramble))
        if how < 6:
            body = edit_body_text(body, lambda text: _edit_text(text, rng, scramble, ast.literal_eval, repr))
            return join_model(header, body, block)
        if how < 7:
            body = edit_body_text(body, lambda text: _edit_text(text, rng, scramble), rng.randrange(22))
            return join_model(header, body, block)
    return scramble(data, rng)


def split_recording(data):
    end = 88 + int.from_bytes(data[12:16], "little")
    return data[88:end], data[end:]


def join_recording(text, arrays):
    head = b"\x89RZR\r\n\x1a\n" + struct.pack("<IIQ", 1, len(text), len(arrays))
    return head + hashlib.sha256(head + text).digest() + hashlib.sha256(arrays).digest() + text + arrays


def recording(data, rng, scramble):
    how = rng.randrange(10)
    if how == 0:
        return scramble(data, rng)
    text, arrays = split_recording(data)
    if how == 1:
        arrays = scramble(arrays, rng)
    else:
        text = _edit_text(text, rng, scramble)
    with contextlib.suppress(ValueError):  # Give it as much data as it now lists.
        manifest = parse(text)
        types = array_types(manifest)
        size = min(_MOST_DATA, sum(stored_size(*kind) for run in manifest["runs"] for kind in types[run]))
        arrays = arrays[:size].ljust(size, b"\0")
    return join_recording(text, arrays)


def profile(data, rng, scramble):
    """Overwriting keeps the columns aligned."""
    if rng.randrange(2):
        return scramble(data, rng)
    at, new = rng.randrange(len(data) + 1), rng.choice([*WORDS, *data.split(), "\u0663".encode(), b" " * 8])
    return data[:at] + new + data[at + len(new) :]


def manifest(data, rng, scramble):
    """Replacing a whole string, number or line keeps it TOML."""
    pattern = rng.choice([rb'"[^"\n]*"', rb"(?<== ).*", rb".+"])
    found = list(re.finditer(pattern, data))
    if not found or not rng.randrange(3):
        return scramble(data, rng)
    old = rng.choice(found)
    inner = json.dumps(scramble(old[0].strip(b'"'), rng).decode(errors="replace")).encode()
    new = rng.choice([rng.choice(found)[0], json.dumps(rng.choice(VALUES)).encode(), inner, b"nan", b"1979-05-27"])
    return data[: old.start()] + new + data[old.end() :]
