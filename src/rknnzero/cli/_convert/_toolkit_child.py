"""Runs in the toolkit's own Python, which has no rknnzero: compiles job.json in the working directory."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import resource
import sys
import types
from pathlib import Path
from typing import Any

MARK = "rknnzero step: "
NEEDS_TORCH = "this needs the real PyTorch"


class _Absent(types.ModuleType):
    """Stands for PyTorch, which the toolkit imports but does not use for most ONNX graphs. It weighs gigabytes."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "no_grad":  # a decorator, at import
            return lambda: lambda function: function
        if name in ("Tensor", "Module"):  # in annotations, isinstance and as a base class
            return type(name, (), {})
        raise ImportError(f"{NEEDS_TORCH}: {self.__name__}.{name}")


def _toolkit() -> Any:
    if importlib.util.find_spec("torch") is None:
        torch, nn = sys.modules["torch"], sys.modules["torch.nn"] = _Absent("torch"), _Absent("torch.nn")
        vars(torch).update(nn=nn, __path__=[])
    return importlib.import_module("rknn.api").RKNN


def _step(name: str) -> None:
    print(f"\n{MARK}{name}", flush=True)


def _check(status: int | None) -> None:
    if status:
        sys.exit(f"the toolkit returned {status}")


def _compile(job: dict[str, Any]) -> None:
    _step("starting the toolkit")
    toolkit = _toolkit()
    import numpy as np

    rknn = toolkit(verbose=True)
    _step("reading the graph")
    _check(rknn.config(**job["config"]))
    _check(rknn.load_onnx("model.onnx"))
    _step("quantising and compiling" if job["dataset"] else "compiling")
    if job["dataset"] and job["in_floats"]:
        _check(rknn.hybrid_quantization_step1(job["dataset"], job["batch"], custom_hybrid=job["in_floats"]))
        rknn = toolkit(verbose=True)
        _check(rknn.hybrid_quantization_step2("model.model", "model.data", "model.quantization.cfg"))
    else:
        _check(rknn.build(do_quantization=bool(job["dataset"]), dataset=job["dataset"], rknn_batch_size=job["batch"]))
    _check(rknn.export_rknn("model.rknn"))
    _step("simulating")
    _check(rknn.init_runtime())
    for number in range(job["trials"]):
        with np.load(f"trial{number}.npz") as stored:
            arrays = [stored[f"arr_{k}"] for k in range(len(stored.files))]
        outputs = rknn.inference(arrays, data_format=["nhwc" if array.ndim == 4 else "nchw" for array in arrays])
        np.savez(f"simulated{number}.npz", *outputs)
    _step("done")


if __name__ == "__main__":
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.argv[1:] == ["import"]:
        _toolkit()
    else:
        _compile(json.loads(Path("job.json").read_bytes()))
