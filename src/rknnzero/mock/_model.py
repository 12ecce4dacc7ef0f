"""A loaded model: its tensors at each of its shapes, and the computation between them."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Mapping, Sequence

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .._base.checks import round_up
from .._errors import ModelError, StateError, UnsupportedError
from .._formats.description import ModelDescription, TensorDescription, describe
from .._formats.model_file import open_model
from .._formats.recording import Recording, fingerprint
from . import _declared
from . import _layout_rules as rules
from ._facts import Facts
from ._misuse import Refused
from ._modes import Fed
from ._numbers import Evaluator, OnnxEvaluator
from ._replay import Replay, recording_beside
from ._socs import SOCS, Soc
from ._tensor import TYPE_CODES, Signature, Tensor


def graph_beside(path: str) -> str:
    return os.path.splitext(os.path.abspath(path))[0] + ".onnx"


class Model:
    def __init__(
        self,
        model: str | memoryview,
        offset: int,
        size: int | None,
        soc: Soc | None,
        evaluators: Mapping[bytes, Evaluator | Replay],
        facts: Mapping[bytes, Facts],
    ) -> None:
        description = _describe(model, offset, size)
        self.fingerprint = fingerprint(model, offset, description.size)
        told = facts.get(self.fingerprint) or Facts(description)
        description, self._on_cpu, self.weightless = told
        self.description = description
        self.path = model if isinstance(model, str) else None
        self.soc = choose_soc(description, soc)
        if description.custom_ops:
            raise ModelError(
                f"The model needs the custom operators {', '.join(description.custom_ops)}, which the mock cannot "
                "run and on which a runtime without them aborts. Export it with standard operators."
            )
        for tensor in description.inputs + description.outputs:
            if not tensor.name.isascii():
                raise ModelError(f"The runtime aborts on a tensor name that is not ASCII. Rename {tensor.name!r}.")
        self._evaluators = evaluators
        evaluator = self._given_evaluator()
        if evaluator is None and self.path and (beside := recording_beside(self.path)):
            recording = Recording.load(beside)
            recording.check_model(model, offset, size)
            evaluator = Replay(recording, told, self.soc)
        self.replay = evaluator if isinstance(evaluator, Replay) else None
        self.signatures = self.replay.signatures if self.replay else self._signatures_by_rule()
        self._graph_path = graph_beside(self.path) if self.path else None
        self._graph: Evaluator | None = None
        if not (self._given_evaluator() or self.replay) and self._graph_path and os.path.exists(self._graph_path):
            # Now, because the first run may be on a pool's worker while the interpreter exits.
            with contextlib.suppress(Exception):  # that run reports it
                importlib.import_module("onnxruntime")

        # Estimates: only the compiled graph knows the true sizes.
        self.weight_size = round_up(description.size, 64)
        largest = max(sum(rules.native(t).nbytes for t in ins + outs) for ins, outs in self.signatures)
        self.internal_size = round_up(largest, 64)
        if self.replay:
            sizes = self.replay.manifest["memory"]
            self.weight_size, self.internal_size = sizes["weights"], sizes["internal"]

    def _signatures_by_rule(self) -> list[Signature]:
        model = self.description
        return [
            Signature(self._tensors(model.inputs, True, k), self._tensors(model.outputs, False, k))
            for k in range(len(model.inputs[0].shapes) or 1)
        ]

    def _tensors(self, tensors: Sequence[TensorDescription], is_input: bool, shape: int) -> tuple[Tensor, ...]:
        made = []
        for position, tensor in enumerate(tensors):
            if gap := _what_is_unknown(tensor, is_input, shape):
                raise UnsupportedError(
                    f"The mock cannot tell {gap} of {tensor.name!r} from this model (toolkit "
                    f"{self.description.toolkit_version}). Say it with "
                    f"add_model(path, tensors={{{tensor.name!r}: {{...}}}})."
                )
            dims = tensor.shapes[shape] if tensor.shapes else tensor.shape
            if tensor.layout == "NHWC":
                dims = (dims[0], dims[3], dims[1], dims[2])
            dtype, on_cpu = np.dtype(str(tensor.dtype)), tensor.name in self._on_cpu
            made.append(Tensor(tensor, position, is_input, dims, self.description.batch_size, dtype, self.soc, on_cpu))
        return tuple(made)

    def _given_evaluator(self) -> Evaluator | Replay | None:
        return self._evaluators.get(self.fingerprint) or _declared.EVALUATORS.get(self.fingerprint)

    def evaluator(self) -> Evaluator | Replay:
        """Looked up at each run, so that `add_model` also helps a model that is already loaded."""
        if evaluator := self._given_evaluator() or self.replay or self._graph:
            if isinstance(evaluator, Replay) and evaluator.signatures != self.signatures:
                raise StateError("The model was loaded before its recording was added. Load it again.")
            return evaluator
        if self._graph_path and os.path.exists(self._graph_path):
            self._graph = OnnxEvaluator(self._graph_path, self.description)
            return self._graph
        beside = f"Put its ONNX graph at {self._graph_path}, or call" if self._graph_path else "Call"
        raise ModelError(
            f"The mock has nothing to compute {self.path or 'this model'} from, and cannot run compiled NPU code. "
            f"{beside} MockRuntime.add_model(path, ...) with an onnx, a function or a recording."
        )

    def compute(self, signature: Signature, inputs: Sequence[Fed]) -> list[Array]:
        """The outputs, as `Mode.write` takes them. A batch model runs its evaluator once for each sample."""
        evaluator = self.evaluator()
        if isinstance(evaluator, Replay):
            return evaluator.outputs(inputs)
        samples = [np.split(fed.tensor.dequantize(fed.stored()), fed.tensor.batch_size) for fed in inputs]
        results = [
            evaluator([tensor.for_graph(array) for tensor, array in zip(signature.inputs, sample)])
            for sample in zip(*samples)
        ]
        return [_stored_output(tensor, parts) for tensor, parts in zip(signature.outputs, zip(*results))]


def _stored_output(tensor: Tensor, parts: Sequence[Array]) -> Array:
    expected = tensor.for_graph(np.broadcast_to(0, tensor.sample_shape)).shape
    for part in parts:
        if (part.shape or (1,)) != (expected or (1,)):
            raise ModelError(
                f"The graph or function gave shape {list(part.shape)} for {tensor.label}, but the model has "
                f"{list(expected)}. Give the one that the .rknn file was compiled from."
            )
    if tensor.description.layout == "NHWC":
        parts = [part.transpose(0, 3, 1, 2) for part in parts]
    return tensor.quantize(np.stack(parts).reshape(tensor.shape))


def _describe(model: str | memoryview, offset: int, size: int | None) -> ModelDescription:
    """The runtime refuses what is no model at all. On a damaged one it aborts, so there the error goes through."""
    try:
        return describe(model, offset, size)
    except ModelError:
        is_model = False
        with contextlib.suppress(ModelError), open_model(model, offset, 4) as start:
            is_model = start.read(0, 4) == b"RKNN"
        if is_model:
            raise
        raise Refused(c.RKNN_ERR_MODEL_INVALID) from None


def choose_soc(description: ModelDescription, soc: Soc | None) -> Soc:
    known = [SOCS[name] for name in description.platforms if name in SOCS]
    if soc and soc.platform not in [candidate.platform for candidate in known]:
        raise Refused(c.RKNN_ERR_MODEL_INVALID)
    if not known:
        raise UnsupportedError(
            f"The model is for {', '.join(description.platforms)}. Compile it for a SoC that the mock knows: "
            f"{', '.join(SOCS)}."
        )
    return soc or known[0]


def _what_is_unknown(tensor: TensorDescription, is_input: bool, shape: int) -> str | None:
    if tensor.dtype not in TYPE_CODES:
        return "the dtype"
    if tensor.dtype in ("int8", "int16") and tensor.scale is None:
        return "the scale and zero_point"
    if tensor.layout not in (None, "NCHW", "NHWC"):
        return "the layout"
    if tensor.shapes and shape >= len(tensor.shapes):
        return "every shape"
    if is_input and (tensor.mean is None or tensor.std is None):
        plain_integers = tensor.scale is None and np.dtype(str(tensor.dtype)).kind != "f"
        return None if plain_integers or len(tensor.shape) < 2 else "the mean and std"
    return None
