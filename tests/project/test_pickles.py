"""What users pickled keeps loading, wherever the code moves.

pickles-v1.pickle was made by the first release, db49c2f: never make it again. It holds a pickle and a `repr` of each
kind of object that can be pickled, and a pickle of every public class and function.
"""

import dataclasses
import importlib
import inspect
import pickle
import re
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from support import models, process, public_api

FILE = Path(__file__).with_name("pickles-v1.pickle")
STORED = pickle.loads(FILE.read_bytes())
PACKAGES = [name for name in public_api.MODULES if name != "rknnzero_sys"]


def private_modules(data):
    return re.findall(rb"rknnzero[\w.]*\._\w+", data)


def public_items():
    items = [item for package in PACKAGES for _, item in public_api.exports(package) if callable(item)]
    return items + [public_api.handed_out(way) for way in public_api.HANDED_OUT]


@pytest.mark.parametrize("name", STORED["objects"])
def test_an_old_object_loads_in_a_program_that_has_imported_nothing(name):
    done = process.python(f"""
        import pickle
        text, data = pickle.load(open({str(FILE)!r}, "rb"))["objects"][{name!r}]
        assert repr(pickle.loads(data)) == text
    """)
    assert done.returncode == 0, done.stderr


def test_old_objects_still_work():
    loaded = {name: pickle.loads(data) for name, (_, data) in STORED["objects"].items()}
    assert loaded["description"] == rz.describe(models.path("cpu_only_image_i8"))
    assert loaded["profile"] == rz.Profile.parse(loaded["profile"].text)
    assert loaded["results"]["y"].shape == (1, 5, 6, 10)
    assert (loaded["device error"].call, loaded["device error"].code) == ("rknn_run", -1)
    mock, recording = rz.mock.MockRuntime(), loaded["recording"]
    mock.add_model(models.path("cpu_only_image_i8"), recording=recording)
    with rz.Session(models.path("cpu_only_image_i8"), backend=mock, input_dtypes=recording.input_dtypes) as session:
        np.testing.assert_array_equal(session.run(recording.runs[0].inputs)["y"], recording.runs[0].outputs["y"])
    assert private_modules(pickle.dumps(loaded)) == []


def test_old_classes_and_functions_are_todays():
    for path, data in STORED["names"].items():
        package, _, name = path.rpartition(".")
        assert pickle.loads(data) is getattr(importlib.import_module(package), name)


def test_new_pickles_name_no_private_module():
    items = public_items()
    assert private_modules(pickle.dumps(items)) == []
    assert pickle.loads(pickle.dumps(items)) == items


def test_that_holds_for_objects_whose_classes_a_program_never_named(tmp_path):
    done = process.python(f"""
        import pickle, rknnzero as rz, numpy as np
        model = rz.mock.declare({{"x": (1, 4)}}, {{"y": (1, 4)}}, lambda x: x)
        with rz.Session(model, backend="mock", profile=True) as session:
            session.invoke()
            objects = [session.profile(), rz.board_facts()]
        objects.append(rz.record(model, [np.zeros((1, 4))], {str(tmp_path / "m.rknnrec")!r}, backend="mock"))
        print(pickle.dumps(objects))
    """)
    assert "RecordedRun" in done.stdout, done.stderr
    assert private_modules(done.stdout.encode()) == []


@pytest.mark.skipif(sys.version_info < (3, 10), reason="`X | None` cannot be evaluated")
def test_the_fields_of_records_keep_their_types():
    """`get_type_hints` looks a class's annotations up in its `__module__`, and serialisers depend on it."""
    classes = filter(inspect.isclass, public_items())
    records = [kind for kind in classes if issubclass(kind, tuple) or dataclasses.is_dataclass(kind)]
    assert all(map(typing.get_type_hints, records))
    assert typing.get_type_hints(rz.Profile)["layers"] == tuple[rz.Layer, ...]
