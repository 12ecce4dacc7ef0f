"""Runs in the toolkit's own Python, which has no rknnzero: compiles job.json in the working directory."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import operator
import os
import resource
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

MARK = "rknnzero step: "
NEEDS_TORCH = "this needs the real PyTorch"


def _give_up(what: str) -> NoReturn:
    print(f"\n{NEEDS_TORCH}: {what}", flush=True)
    os._exit(1)  # the toolkit could catch an exception, and build another model without a word


def _lacking(owner: object, name: str) -> NoReturn:
    if name.startswith("_"):  # Python's own tools probe every module for these
        raise AttributeError(name)
    _give_up(name)


def _or_give_up(function: Callable[..., Any]) -> Callable[..., Any]:
    """A form of a call that PyTorch has, and its stand-in lacks."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            _give_up(str(error))

    return call


class _Indices:
    """As much of a tensor as the toolkit uses to reorder a Split's channels. It only ever holds what `arange` gave."""

    indices: Any

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        _give_up("a tensor that does more than reorder indices")

    __init__ = __getitem__ = __len__ = __array__ = __eq__ = __add__ = __sub__ = __mul__ = __floordiv__ = _refuse
    __getattr__ = _lacking
    reshape = _or_give_up(lambda self, *shape: _indices(self.indices.reshape(*shape)))
    tolist = _or_give_up(lambda self: self.indices.tolist())


def _indices(values: Any) -> _Indices:
    tensor: _Indices = object.__new__(_Indices)
    tensor.indices = values
    return tensor


class _Torch(types.ModuleType):
    """Stands for PyTorch, which is gigabytes with its CUDA. For ONNX graphs the toolkit does little but import it."""

    __getattr__ = _lacking

    def find_spec(self, name: str, *_: Any) -> None:
        """As the last of the import system's finders."""
        if name.startswith("torch."):
            _give_up(name)


def _stand_in_for_torch() -> None:
    import numpy as np

    def split(whole: _Indices, sizes: list[int], dim: int) -> tuple[_Indices, ...]:
        return tuple(map(_indices, np.split(whole.indices, np.cumsum([*sizes])[:-1], dim)))

    torch, nn = sys.modules["torch"], sys.modules["torch.nn"] = _Torch("torch"), _Torch("torch.nn")
    sys.meta_path.append(types.SimpleNamespace(find_spec=torch.find_spec))
    vars(nn).update(__path__=[], Module=object)
    vars(torch).update(
        __path__=[],
        nn=nn,
        Tensor=_Indices,
        no_grad=lambda: lambda function: function,
        arange=_or_give_up(lambda count: _indices(np.arange(operator.index(count)))),
        split=_or_give_up(split),
        cat=_or_give_up(lambda parts, dim: _indices(np.concatenate([part.indices for part in parts], dim))),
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
