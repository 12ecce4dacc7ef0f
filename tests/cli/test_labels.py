"""Labels files as people save them read the same."""

import codecs
import unicodedata

import pytest

import rknnzero as rz
from rknnzero.cli._labels import match_labels
from rknnzero.vision import read_labels

NAMES = ["tench, Tinca tinca", "crème brûlée", "猫", "[red]x[/red]"]
TEXT = "\n".join(NAMES)
CRLF = "\r\n".join(NAMES) + "\r\n"
SAVED = {
    "no last newline": TEXT.encode(),
    "BOM and CRLF": CRLF.encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "CRLF twice converted": CRLF.replace("\r", "\r\r").encode(),
    "blank last lines": (TEXT + "\n\n \r\n\t\n").encode(),
    "padded": "".join(f" {name}\t\n" for name in NAMES).encode(),
    "end-of-file mark": CRLF.encode() + b"\x1a",
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "UTF-16": CRLF.encode("utf-16"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 LE without a mark": TEXT.encode("utf-16-le"),
    "UTF-16 BE without a mark": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_the_same(form, tmp_path):
    (tmp_path / "labels").write_bytes(SAVED[form])
    assert read_labels(tmp_path / "labels") == NAMES


@pytest.mark.parametrize(
    "first", ["a", "猫", "一", "кот", "\U0001f408", "", "上" * 300], ids=lambda text: ascii(text[:3])
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=ascii)
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *(("", encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")),
        *(("\ufeff", encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
    ],
    ids=ascii,
)
def test_the_first_label_may_be_in_any_script(first, newline, mark, encoding, tmp_path):
    (tmp_path / "labels").write_bytes((mark + newline.join([first, *NAMES])).encode(encoding))
    assert read_labels(tmp_path / "labels") == [first, *NAMES]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_bom_counts_for_more_than_a_letter_that_looks_like_a_line_end(encoding, tmp_path):
    (tmp_path / "labels").write_bytes("\ufeff\u0d00a\nb".encode(encoding))
    assert read_labels(tmp_path / "labels") == ["\u0d00a", "b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("dog\n猫\n".encode("gbk") + b"\xff", "line . of .* Save the file as UTF-8"),
        ("dog\ncafé\n".encode("cp1252"), "line 2 of .* Save the file as UTF-8"),
        (b"\xef\xbb\xbfa\nb\n\xe9\n", "line 3 of .* not UTF-8 text"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"\0\0\0\0", "not a text file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xd8\xd8\xd8\xd8", "not a text file"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(data, message, tmp_path):
    (tmp_path / "labels").write_bytes(data)
    with pytest.raises(rz.InputError, match=message):
        read_labels(tmp_path / "labels")


def test_a_blank_line_keeps_its_place_unless_the_count_says_otherwise():
    assert match_labels("f", ["a", "", "b"], {"x": 3, "y": 7}) == {"x": ["a", "", "b"]}
    assert match_labels("f", ["a", "", "b"], {"x": 2}) == {"x": ["a", "b"]}


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"x": 2}, "3 labels, and output 'x' has 2 scores. If its first line, 'a',"),
        ({"x": 4}, "add a line"),
        ({"x": 9}, "trained with"),
        ({}, "labels do not apply"),
    ],
)
def test_a_wrong_count_is_refused(classes, message):
    with pytest.raises(rz.InputError, match=message):
        match_labels("f", ["a", "b", "c"], classes)
