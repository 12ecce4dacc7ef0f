import contextlib
import gzip
import json
import os
import pickle
import random
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from rknnzero._errors import ModelError
from rknnzero._formats.description import describe

MODELS = Path(__file__).parents[1] / "models"
PATH = MODELS / "cpu_only_i8.rknn"
GOOD = PATH.read_bytes()
BODY_END = 64 + struct.unpack_from("<Q", GOOD, 16)[0]
BODY, BLOCK = GOOD[64:BODY_END], GOOD[BODY_END + 8 :]


def assemble(body=BODY, block=BLOCK, file_format=6):
    header = b"RKNN\0\0\0\0" + struct.pack("<QQ", file_format, len(body)) + bytes(40 if file_format > 1 else 0)
    return header + body + struct.pack("<Q", len(block)) + block


def test_tensors():
    model = describe(MODELS / "two_in_two_out_i8.rknn")
    assert (model.format, model.toolkit_version, model.platforms) == (6, "2.3.2", ("rk3588",))
    assert (model.batch_size, model.dynamic, model.custom_string, model.custom_ops) == (1, False, "", ())
    assert [tensor[:3] for tensor in model.inputs + model.outputs] == [
        ("image", (1, 3, 32, 48), "int8"),
        ("vector", (1, 8), "int8"),
        ("map", (1, 6, 16, 24), "int8"),
        ("scores", (1, 5), "int8"),
    ]
    image = model.inputs[0]
    assert (image.mean, image.std, image.rgb2bgr) == ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), False)
    assert (image.scale, image.zero_point, image.shapes) == (pytest.approx(0.01852, rel=1e-3), -14, ())
    assert model.outputs[0].mean is None


def test_what_is_known_of_the_source_survives_a_copy_and_stays_out_of_the_tuple():
    tensor = describe(MODELS.with_name("surprises") / "reshape_removed.rknn").inputs[0]
    for copy in (tensor, tensor._replace(name="other"), pickle.loads(pickle.dumps(tensor))):
        assert (len(copy), copy.source_dtype, copy.source_shape) == (10, "float32", (1, 96))


def test_special_models():
    assert describe(MODELS / "batch4_i8.rknn").batch_size == 4
    assert describe(MODELS / "custom_op.rknn").custom_ops == ("cstScaledTanh",)
    assert describe(MODELS / "classifier_i8_custom_string.rknn").custom_string == "labels=demo;rev=7"
    assert describe(MODELS / "classifier_i8_rk3566.rknn").platforms == ("rk3566",)
    ids, mask = describe(MODELS / "tokens_fp16.rknn").inputs
    assert (ids.dtype, mask.dtype, mask.scale, mask.zero_point) == ("int64", "float16", None, None)
    dynamic = describe(MODELS / "dynamic_i8.rknn")
    assert dynamic.dynamic
    assert dynamic.inputs[0].shapes == ((1, 3, 96, 96), (1, 3, 48, 64), (1, 3, 32, 32))


def test_toolkits_up_to_1_6_spell_the_quantisation_out():
    old = BODY.replace(b"'qmethod': 'layer', 'qtype': 'asym'", b"'qtype': 'asymmetric_quantized'".rjust(35))
    assert old != BODY
    assert describe(assemble(old)).outputs[0].scale == pytest.approx(0.99634 / 255, rel=1e-4)


def test_a_file_of_the_first_toolkit_is_not_called_damaged():
    block = json.dumps({"version": "1.7.1", "ovxlib_version": "1.1.34"}).encode()
    with pytest.raises(ModelError, match=r"made by rknn-toolkit for another NPU.*rknn-toolkit2"):
        describe(assemble(b"VPMN" + bytes(60), block, file_format=1))


def test_every_way_to_give_a_model_agrees(tmp_path):
    expected, bundle = describe(PATH), tmp_path / "bundle"
    bundle.write_bytes(b"front" + GOOD + b"back")
    assert expected.size == len(GOOD)
    for model in (str(PATH), GOOD, bytearray(GOOD), memoryview(GOOD), np.frombuffer(GOOD, np.uint8), GOOD + b"more"):
        assert describe(model) == expected
    assert describe(bundle, 5) == describe(bundle.read_bytes(), 5, len(GOOD)) == expected
    for offset, size in ((5, len(GOOD) - 1), (-1, None), (5, len(GOOD) + 5), (1 << 40, None), (4, None), ("5", None)):
        with pytest.raises(ModelError):
            describe(bundle, offset, size)


def test_the_body_is_neither_read_nor_copied(tmp_path):
    big, path = assemble(BODY + bytes(8 << 20)), tmp_path / "big.rknn"
    path.write_bytes(big)
    describe(GOOD)
    tracemalloc.start()
    try:
        assert describe(big).size == describe(path).size == len(big)
        assert tracemalloc.get_traced_memory()[1] < len(big) / 2
    finally:
        tracemalloc.stop()


def test_other_containers():
    old = describe(assemble(BODY.replace(b"{'attrs'", b"version "), BLOCK.replace(b"2.3.2", b"1.1.0"), 1))
    assert (old.format, old.inputs[0].shape, old.inputs[0].mean, old.inputs[0].scale) == (1, (1, 5, 6, 10), None, None)
    assert describe(assemble(b"flat" + BODY, file_format=0x1004)).inputs == describe(GOOD).inputs


def test_values_that_json_lacks():
    details = BODY.replace(b"'mean': [0, 0, 0, 0, 0]", b"'mean': (-inf, 1, 2, 3)")
    assert describe(assemble(details)).inputs[0].mean == (-np.inf, 1, 2, 3)


def test_int16_scale_is_the_runtimes():
    model = assemble(BODY.replace(b"'asym'", b" 'dfp'"), BLOCK.replace(b'"int8"', b'"int16"'))
    (x,) = describe(model).inputs  # Its range is just within 2.
    assert (x.dtype, x.scale, x.zero_point) == ("int16", pytest.approx(6.103888154e-05, rel=1e-7), 0)


BAD = {
    "empty": b"",
    "truncated": GOOD[:-1],
    "body is zeroed": assemble(bytes(len(BODY))),
    "zeroed or overwritten": assemble(BODY[:600] + bytes(100) + BODY[700:]),
    "description is zeroed": GOOD[:4096].ljust(len(GOOD), b"\0"),
    "zeroed where its header": bytes(5000),
    "points outside": assemble(BODY[:1024]),
    "header says format 3": assemble(file_format=3),
    "ONNX": (MODELS / "stride_i8.onnx").read_bytes(),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(99),
    "zip archive or a PyTorch": b"PK\x03\x04" + bytes(99),
    "gzip": gzip.compress(GOOD),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML": b"\n\n<!DOCTYPE html><html>",
    "encrypted": b"CYPTRKNN" + bytes(99),
    "text-mode transfer": GOOD.replace(b"\n", b"\r\n"),
    "binary mode": GOOD.decode(errors="replace").encode(),
    "not a .rknn": b"hello",
    "nests deeper": assemble(block=b'{"a":' + b"[" * 100_000),
    "not all listed": assemble(block=json.dumps({**json.loads(BLOCK), "input_num": 2}).encode()),
    "no shape": assemble(block=BLOCK.replace(b"[1,5,6,10]", b"[1,-5,6,10]")),
}


@pytest.mark.parametrize("what", BAD)
def test_says_what_a_file_is_instead(what):
    with pytest.raises(ModelError, match=what):
        describe(BAD[what])


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "a")
    os.symlink("b", tmp_path / "b")
    for model, what in [
        (tmp_path / "c", "is missing"),
        (tmp_path, "is a folder"),
        (tmp_path / "a", "not a regular file"),
        (tmp_path / "b", "is unreadable"),
        ("a\0b", "is unreadable"),
        (None, "NoneType is neither"),
        (np.zeros((4, 4))[:, ::2], "contiguous"),
    ]:
        with pytest.raises(ModelError, match=what):
            describe(model)


def test_every_truncation_is_refused():
    for size in [*range(1, 100), *range(100, len(GOOD), 61), *range(BODY_END, BODY_END + 10)]:
        with pytest.raises(ModelError, match="truncated"):
            describe(GOOD[:size])


def test_random_damage_raises_nothing_but_model_error():
    rng, accepted = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(GOOD)
        for _ in range(3):
            at = rng.choice((rng.randrange(1500), rng.randrange(BODY_END, len(GOOD))))
            damaged[at] = rng.choice(b"\0\xff'\"\\[{,-09e")
        with contextlib.suppress(ModelError):
            describe(damaged)
            accepted += 1
    assert accepted < 200
