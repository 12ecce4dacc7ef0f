"""What the library believes of a runtime is what its probes find there."""

import json

import pytest

import rknnzero as rz
from rknnzero._runtime import traits
from rknnzero.cli._selftest import _network, _probes
from support import process


def test_every_trait_has_a_probe():
    assert list(_probes.PROBES) == list(rz.runtime_traits("2.3.2"))


@pytest.mark.parametrize("version", ["", "1.5.3", "1.6.0b1 (hash@time)", "9.0.0", "nightly"])
def test_a_version_that_nobody_tried_is_trusted_in_nothing(version):
    assert not any(rz.runtime_traits(version).values())


@pytest.mark.emulated
def test_the_probes_agree_with_the_table(tmp_path):
    child = process.python(f"""
        import json
        from rknnzero.cli._selftest import _network, _probes
        bench = _network.Bench("rk3588", "rknn", {str(tmp_path)!r})
        print(json.dumps({{name: _probes.observe(name, bench) for name in _probes.PROBES}}))
    """)
    observed, version = json.loads(child.stdout.splitlines()[-1]), rz.board_facts().library_version
    believed = rz.runtime_traits(version)
    if version == "1.4.0":  # it loads no model of ours
        believed = {name: value or _probes.CANNOT_TELL for name, value in believed.items()}
    assert observed == believed


@pytest.mark.parametrize(
    ("name", "observed", "is_wrong"),
    [
        ("reads_pixels_in_place", False, True),
        ("reads_pixels_in_place", _probes.CANNOT_TELL, False),
        ("syncs_foreign_tensors", True, False),
        ("garbles_copied_batches", True, True),
    ],
)
def test_selftest_fails_only_on_a_belief_that_the_library_relies_on(monkeypatch, name, observed, is_wrong):
    found = {**traits.TRAITS["2.3.2"]._asdict(), name: observed}
    facts = rz.board_facts()._replace(library_version="2.3.2")
    monkeypatch.setattr(rz, "board_facts", lambda: facts)
    monkeypatch.setattr(_probes, "observe", lambda name, _: found[name])
    bench = _network.Bench("rk3588", "rknn", "")
    if is_wrong:
        with pytest.raises(_network.WrongNumbersError, match=f"wrong about {name}"):
            _probes.traits(bench)
    else:
        assert f"{name}={observed}" in _probes.traits(bench)
