"""A loaded model: its tensors at each of its shapes, and the computation between them."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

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
from ._doubts import MEAN, SCALE, doubts, unknown
from ._endings import padding, with_true_scale
from ._facts import Facts
from ._misuse import Refused
from ._modes import Fed
from ._numbers import Evaluator, OnnxEvaluator
from ._operators import OperatorGraph
from ._outline import read_outline
from ._replay import Replay, recording_beside
from ._socs import SOCS, Soc
from ._tensor import STORED_TYPES, Signature, Tensor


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
        description, self.weightless = told.description, told.weightless
        self.description = description
        self.path = model if isinstance(model, str) else None
        self.soc = choose_soc(description, soc)
        self.operators: dict[str, Any] = {}  # Each context loads a model of its own, and one with these has no twin.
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
        self._graph_path = graph_beside(self.path) if self.path else None
        self._given_graph = told.graph
        self.doubts: list[str] = []
        self._cannot_run: str | None = None
        self.signatures = self.replay.signatures if self.replay else self._signatures_by_rule(told)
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

    def _signatures_by_rule(self, facts: Facts) -> list[Signature]:
        model = facts.description
        shapes = len(model.inputs[0].shapes) or 1
        self._check_known(shapes)
        graph = facts.graph or self._graph_path
        outline = read_outline(graph) if graph else {}
        self.doubts += doubts(facts, outline)
        inputs = [_with_some_scale(tensor) for tensor in model.inputs]
        outputs = [t if t.name in facts.scaled else with_true_scale(outline, t) for t in model.outputs]

        def made(tensor: TensorDescription, position: int, is_input: bool, shape: int) -> Tensor:
            dims = tensor.shapes[shape] if tensor.shapes else tensor.shape
            if tensor.layout == "NHWC":
                dims = (dims[0], dims[3], dims[1], dims[2])
            dtype, on_cpu = STORED_TYPES[str(tensor.dtype)], tensor.name in facts.on_cpu
            plain = Tensor(tensor, position, is_input, dims, model.batch_size, dtype, self.soc, on_cpu)
            return plain if is_input else plain._replace(padding=padding(outline, tensor))

        return [
            Signature(
                tuple(made(tensor, position, True, shape) for position, tensor in enumerate(inputs)),
                tuple(made(tensor, position, False, shape) for position, tensor in enumerate(outputs)),
            )
            for shape in range(shapes)
        ]

    def _check_known(self, shapes: int) -> None:
        """Toolkits before 1.6 state no numbers for inputs. Such a model loads, since only a run needs them."""
        model = self.description
        sides = [(t, True) for t in model.inputs] + [(t, False) for t in model.outputs]
        gaps = [(t, is_input, gap) for t, is_input in sides if (gap := unknown(t, is_input=is_input, shapes=shapes))]
        if not gaps:
            return
        tensor, _, gap = gaps[0]
        self._cannot_run = (
            f"The mock cannot tell {gap} of {tensor.name!r} from this model (toolkit {model.toolkit_version}). "
            f"Before loading it, give a recording, or add_model(path, tensors={{{tensor.name!r}: {{...}}}})."
        )
        if not all(is_input and gap in (SCALE, MEAN) for _, is_input, gap in gaps):
            raise UnsupportedError(self._cannot_run)
        self.doubts.append(f"{self._cannot_run} Until then its inputs' scales are made up, and it cannot run.")

    def _given_evaluator(self) -> Evaluator | Replay | None:
        return self._evaluators.get(self.fingerprint) or _declared.EVALUATORS.get(self.fingerprint)

    def register(self, operators: dict[str, Any]) -> None:
        """The first of each type stays in use. The runtime keeps them even when it reports failure."""
        self.operators = {**operators, **self.operators}
        graph = self._given_graph or self._graph_path
        if self._given_evaluator() or self.replay or not (graph and os.path.exists(graph)):
            if self.description.custom_ops and self.operators.keys() != set(self.description.custom_ops):
                raise Refused(c.RKNN_ERR_FAIL)
        elif self._graph is None:
            self._graph = OperatorGraph(graph, self.description, self.operators)

    def destroy_operators(self) -> None:
        for node in self._graph.nodes.values() if isinstance(self._graph, OperatorGraph) else ():
            node.destroy()

    def evaluator(self) -> Evaluator | Replay:
        """Looked up at each run, so that `add_model` also helps a model that is already loaded."""
        if self._cannot_run:
            raise UnsupportedError(self._cannot_run)
        if not self.operators.keys() >= set(self.description.custom_ops):
            raise Refused(c.RKNN_ERR_FAIL)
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
        samples = [np.split(fed.tensor.to_source(fed.stored()), fed.tensor.batch_size) for fed in inputs]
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
    return tensor.from_source(np.stack([tensor.from_graph(part) for part in parts]).reshape(tensor.shape))


def _with_some_scale(tensor: TensorDescription) -> TensorDescription:
    if tensor.dtype in ("int8", "int16") and tensor.scale is None:
        return tensor._replace(scale=1.0, zero_point=-128)
    return tensor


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
    # Files of format 1 often name the wrong SoC, and the runtime does not check.
    if soc and description.format > 1 and soc.platform not in [candidate.platform for candidate in known]:
        raise Refused(c.RKNN_ERR_MODEL_INVALID)
    if not known:
        raise UnsupportedError(
            f"The model is for {', '.join(description.platforms)}. Compile it for a SoC that the mock knows: "
            f"{', '.join(SOCS)}."
        )
    return soc or known[0]
