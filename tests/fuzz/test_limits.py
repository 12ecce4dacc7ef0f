"""The limits are as docs/limits.md states them, and hold under a memory cap."""

import gzip
import hashlib
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import rknnzero as rz
from rknnzero._formats import bounded_json, description, model_file, recording_file, recording_manifest
from rknnzero._session import profile
from rknnzero.deploy import _toml
from rknnzero_sys import constants as c
from support import process

from .mutators import edit_body_text, join_model, join_recording, split_model, split_recording
from .targets import TARGETS, TESTS

MODEL = TARGETS["description"].seeds[0].read_bytes()
HEADER, BODY, BLOCK = split_model(MODEL)
RECORDING = TARGETS["recording"].seeds[0].read_bytes()
TABLE = (TESTS / "fuzz" / "profile-newer.txt").read_bytes()
BATCH_SLOT, CUSTOM_STRING_SLOT, CUSTOM_OPS_SLOT = 14, 11, 21

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")


def test_the_manual_states_the_limits_of_the_code():
    units = {"": 1, "KiB": 1 << 10, "Mi": 1 << 20, "MiB": 1 << 20, "GiB": 1 << 30}
    page = (TESTS.parent / "docs" / "limits.md").read_text().partition("## Fuzzing")[0]
    rows = re.findall(r"^\| (\w+) \| (.+) \| ([\d,]+) ?(\w*) \|$", page, re.MULTILINE)
    assert {f"{reader}: {what}": int(n.replace(",", "")) * units[unit] for reader, what, n, unit in rows} == {
        "Model: Bytes of the JSON description": model_file.MAX_TEXT_BYTES,
        "Model: Bytes of the texts in the body, in all": model_file.MAX_TEXT_BYTES,
        "Model: Nesting": bounded_json.MAX_NESTING,
        "Model: Commas in each text": bounded_json.MAX_COMMAS,
        "Model: Quotes and brackets in each text": bounded_json.MAX_QUOTES_AND_BRACKETS,
        "Model: Dimensions of a tensor": description.MAX_DIMS,
        "Model: Custom operators": description.MAX_CUSTOM_OPS,
        "Recording: Bytes of data": recording_file.MAX_DATA_BYTES,
        "Recording: Bytes of manifest": recording_file.MAX_MANIFEST_BYTES,
        "Recording: Nesting": bounded_json.MAX_NESTING,
        "Recording: Commas": bounded_json.MAX_COMMAS,
        "Recording: Quotes and brackets": bounded_json.MAX_QUOTES_AND_BRACKETS,
        "Recording: Bytes of each text": recording_manifest.MAX_STRING_BYTES,
        "Recording: Runs": recording_manifest.MAX_RUNS,
        "Recording: Arrays, in all": recording_manifest.MAX_ARRAYS,
        "Recording: Inputs, or outputs": recording_manifest.MAX_TENSORS,
        "Recording: Dimensions of a tensor": c.RKNN_MAX_DIMS,
        "Recording: Dynamic shapes": c.RKNN_MAX_DYNAMIC_SHAPE_NUM,
        "Profile: Characters": profile._MOST_CHARACTERS,
        "Profile: Lines": profile._MOST_LINES,
        "Profile: Characters of a line": profile._LONGEST_LINE,
        "Profile: Columns": profile._MOST_COLUMNS,
        "Manifest: Bytes": _toml.MAX_BYTES,
        "Manifest: Nesting of lists, tables and dotted keys": _toml.MAX_NESTING,
    }


def with_block(block):
    return join_model(HEADER, BODY, block)


def with_text(text, *slot, body=BODY):
    return join_model(HEADER, edit_body_text(body, lambda _: text, *slot), BLOCK)


def one_long_mean_listed_often():
    block = json.loads(BLOCK)
    link = next(link for link in block["graph"] if link["left"] == "input")
    block["graph"] += [{**link, "left_tensor_id": k} for k in range(1, 1000)]
    body = edit_body_text(BODY, lambda text: text.replace(b"'mean': [", b"'mean': [" + b"0," * 100_000))
    return join_model(HEADER, body, json.dumps({**block, "input_num": 1000}).encode())


def recording_that_lists(runs, rows):
    """Its header and manifest, and the length of the data that they declare."""
    manifest = json.loads(split_recording(RECORDING)[0])
    manifest["runs"] = [0] * runs
    manifest["attributes"]["INPUT"][0]["dims"] = [rows, 64]
    size = runs * sum(recording_manifest.stored_size(*kind) for kind in recording_manifest.array_types(manifest)[0])
    text = json.dumps(manifest).encode()
    head = RECORDING[:12] + struct.pack("<IQ", len(text), size)
    return head + hashlib.sha256(head + text).digest() + bytes(32) + text, size


def wide_table(columns):
    return TABLE.replace(b"FullName", b"".join(b"%d " % k for k in range(columns)) + b"FullName")


def hostile_files():
    """Name, content, length of a hole that follows it, and the outcome."""
    bomb = gzip.compress(bytes(1 << 20)) * 1024
    over = "ModelError.*over the limit"
    yield "model-body", HEADER[:16] + struct.pack("<Q", 2**63) + MODEL[24:], 0, "ModelError.*lengths do not fit"
    yield "model-block", MODEL[: -len(BLOCK) - 8] + struct.pack("<Q", 1 << 30), 1 << 30, over
    half = b"a" * (model_file.MAX_TEXT_BYTES // 2)
    yield "model-texts", with_text(half, CUSTOM_STRING_SLOT, body=edit_body_text(BODY, lambda _: half)), 0, over
    yield "model-deep", with_block(b'{"a":' * 100_000), 0, "ModelError.*nests deeper"
    yield "model-deep-details", with_text(b"{'a':" + b"(" * 100_000), 0, "ModelError.*nests deeper"
    yield "model-dicts", with_block(b'{"a":[' + b"{}," * 4_000_000 + b"0]}"), 0, over
    yield "model-dicts-details", with_text(b"{'a':[" + b"()," * 4_000_000 + b"0]}"), 0, over
    yield "model-numbers", with_block(b'{"a":[' + b"0.," * 8_000_001 + b"0]}"), 0, over
    yield "model-operators", with_text(b"op," * 4_000_000, CUSTOM_OPS_SLOT), 0, over
    yield "model-escapes", with_block(b'{"a":"' + b"\\n" * 4_000_000 + b'",' + BLOCK.lstrip()[1:]), 0, "1 inputs"
    yield "model-escapes-details", with_text(b"{'a':'" + b"\\n" * 4_000_000 + b"'}"), 0, "1 inputs"
    yield "model-repeats", one_long_mean_listed_often(), 0, "1000 inputs"
    wide = "\U0001f600".encode() + b"a" * (30 << 20)  # Python stores each of these characters in four bytes.
    yield "model-too-big", with_block(b'{"a":"' + wide + b'"}'), 0, "AllocationError"
    yield "model-bomb", bomb, 0, "ModelError.*gzip archive"

    yield "recording-manifest", RECORDING[:12] + struct.pack("<IQ", 1 << 30, 0), 64 + (1 << 30), over
    yield "recording-data", *recording_that_lists(5, 1 << 24), over
    yield "recording-too-big", *recording_that_lists(1, 1 << 24), "AllocationError"
    yield "recording-deep", join_recording(b"[" * 100_000, b""), 0, "ModelError.*nests deeper"
    yield "recording-dicts", join_recording(b"[" + b"{}," * 4_000_000 + b"0]", b""), 0, over
    yield "recording-numbers", join_recording(b"[" + b"0," * 8_000_001 + b"0]", b""), 0, over
    yield "recording-escapes", join_recording(b'"' + b"\\n" * 4_000_000 + b'"', b""), 0, "ModelError.*is no dict"
    yield "recording-bomb", bomb, 0, "ModelError.*not a recording"

    yield "profile-long", TABLE, profile._MOST_CHARACTERS, "0 layers"
    yield "profile-lines", b"--\n" * 5_000_000 + TABLE, 0, "0 layers"
    yield "profile-other-line-ends", b"--\f" * 5_000_000 + TABLE, 0, "0 layers"
    yield "profile-deep", TABLE.replace(b"(4)", b"(" * 60_000), 0, "0 layers"

    yield "manifest-long", b"", 1 << 30, "InputError.*larger than the limit"
    yield "manifest-deep", b"a = " + b"[" * 60_000, 0, "InputError.*deeper than the limit"
    yield "manifest-dots", b"a." * 30_000 + b"a = 1", 0, "InputError.*deeper than the limit"
    yield "manifest-bomb", bomb[:60_000], 0, "InputError.*not UTF-8"


@linux_only
def test_hostile_files_under_a_memory_cap(tmp_path):
    expected = {}
    for name, content, hole, expected[name] in hostile_files():
        (tmp_path / name).write_bytes(content)
        os.truncate(tmp_path / name, len(content) + hole)
    for reader, error in (("model", "ModelError"), ("recording", "ModelError"), ("manifest", "InputError")):
        (tmp_path / f"{reader}-endless").symlink_to("/dev/zero")
        expected[f"{reader}-endless"] = error
        os.mkfifo(tmp_path / f"{reader}-fifo")
        expected[f"{reader}-fifo"] = error
    child = subprocess.run([sys.executable, "-m", "fuzz.capped", tmp_path], cwd=TESTS, capture_output=True, text=True)
    for file in tmp_path.iterdir():  # pytest would keep them, and they are large
        file.unlink()
    assert child.returncode == 0, child.stderr
    outcomes = json.loads(child.stdout)
    assert {name: outcomes[name] for name in expected if not re.match(expected[name], outcomes[name])} == {}


def test_deep_nesting_is_refused_whatever_the_recursion_limit(tmp_path):
    """Before Python 3.12 the json module would overflow the C stack."""
    (tmp_path / "deep.rknn").write_bytes(with_block(b'{"a":' + b"[" * 500_000))
    done = process.python(
        f"import sys, rknnzero; sys.setrecursionlimit(10**6); rknnzero.describe('{tmp_path}/deep.rknn')"
    )
    assert done.returncode == 1
    assert "nests deeper" in done.stderr


@linux_only
def test_a_2_gib_model_is_described_from_a_few_pages(tmp_path):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    with open(tmp_path / "big.rknn", "wb") as file:
        file.write(HEADER[:16] + struct.pack("<Q", 2 << 30) + HEADER[24:] + BODY)
        file.seek(len(HEADER) + (2 << 30))
        file.write(struct.pack("<Q", len(BLOCK)) + BLOCK)
    small, before = rz.describe(MODEL), bytes_read()
    big = rz.describe(file.name)
    assert len(BLOCK) < bytes_read() - before < 64 << 10
    assert big == small._replace(size=os.path.getsize(file.name))


def test_a_table_may_have_only_so_many_columns():
    spare = profile._MOST_COLUMNS - 12
    blank_names = [re.sub(rb"\w+Operator:x|Conv:a b", b"", wide_table(n)).decode() for n in (spare, spare + 1)]
    assert [len(rz.Profile.parse(text).layers) for text in blank_names] == [4, 0]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (with_block(BLOCK.replace(b'"image"', b'"\\ud800"')), "surrogates"),
        (with_block(BLOCK.replace(b"rk3588", b"\\ud800")), "surrogates"),
        (with_text(b"9" * 30, BATCH_SLOT), "no batch size"),
        (with_text(b"{'attrs': {'image': {'mean': '123'}}}"), "not of type list"),
        (with_text(b"{'quant_tab': {'image': {'scale': [nan], 'zero_point': [0]}}}"), "cannot have the scale"),
        (with_text(b"{'quant_tab': {'image': {'scale': [0], 'zero_point': [0]}}}"), "cannot have the scale"),
        (with_text(b"{'quant_tab': {'image': {'scale': [1], 'zero_point': [1e30]}}}"), "cannot have the scale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_values_are_refused(model, reason):
    with pytest.raises(rz.ModelError, match=reason):
        rz.describe(model)


@pytest.mark.parametrize("text", ["a'b", 'a"b', "'\"", "\\", "\\'\"\\\\", "\\x27", "é\n\u4e00\0", "[(None"])
def test_strings_survive_both_parsers(text):
    value = {text: [text * 40, 1]}
    assert bounded_json.parse_literal(repr(value)) == bounded_json.parse_json(json.dumps(value)) == value
