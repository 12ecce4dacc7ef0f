"""Runs in the toolkit's own Python, which has no rknnzero: compiles job.json in the working directory."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import resource
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

MARK = "rknnzero step: "
NEEDS_TORCH = "this needs the real PyTorch"


def _lacking(owner: object, name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    print(f"\n{NEEDS_TORCH}: {name}", flush=True)
    os._exit(1)  # the toolkit could catch an exception, and build another model without a word


class _Indices:
    """As much of a tensor as the toolkit uses to reorder a Split's channels."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def reshape(self, *shape: Any) -> _Indices:
        return _Indices(self.values.reshape(*shape))

    def tolist(self) -> Any:
        return self.values.tolist()

    __getattr__ = _lacking


class _Torch(types.ModuleType):
    """Stands for PyTorch, which is gigabytes with its CUDA. For ONNX graphs the toolkit does little but import it."""

    __getattr__ = _lacking


def _stand_in_for_torch() -> None:
    import numpy as np

    torch, nn = sys.modules["torch"], sys.modules["torch.nn"] = _Torch("torch"), _Torch("torch.nn")
    vars(nn).update(Module=object)
    vars(torch).update(
        __path__=[],
        nn=nn,
        Tensor=_Indices,
        no_grad=lambda: lambda function: function,
        arange=lambda count: _Indices(np.arange(count)),
        split=lambda whole, sizes, dim: tuple(map(_Indices, np.split(whole.values, np.cumsum([*sizes])[:-1], dim))),
        cat=lambda parts, dim: _Indices(np.concatenate([part.values for part in parts], dim)),
    )


def _toolkit() -> Any:
    if importlib.util.find_spec("torch") is None:
        _stand_in_for_torch()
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
