"""The sessions behind one RKNNLite. A session's input dtypes are fixed, and RKNNLite's may change at every call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

from ._inputs import Call, Expected, Signature, fits, in_logical_order, plain_signature, split_batch
from ._model_file import ModelFile
from ._runtime import INT8, Runtime

MAX_SESSIONS = 4  # they share the weights, but each has its own scratch

Dtypes = tuple[str, ...]


def _serves(held: Dtypes, wanted: Dtypes) -> bool:
    return all(have == want or (have, want) == ("float32", "uint8") for have, want in zip(held, wanted))


class Sessions:
    """Used under its owner's lock."""

    def __init__(self, file: ModelFile, cores: Any) -> None:
        self._file, self._cores = file, cores
        session = rz.Session(file.path_or_bytes(), cores=cores)
        about = session.description
        self.versions = session.versions
        self.runtime = Runtime(session)
        inputs = map(self.runtime.get_tensor_attr, range(len(session.inputs)))
        self._expected = [
            Expected(tensor.name, shapes, tensor.dtype.name, bool(tensor.quantization) and attr.type == INT8)
            for tensor, attr, shapes in zip(session.inputs, inputs, zip(*session.shapes))
        ]
        self._by_dtypes = {tuple(expected.usual_dtype for expected in self._expected): session}
        self._can_share = not about.dynamic and about.batch_size == 1
        self._has_run = False
        self._direct: dict[Signature | None, rz.Session] = {}  # the calls that were seen to need nothing but its `run`

    def infer(self, inputs: Any, data_type: Any, data_format: Any, pass_through: Any) -> Sequence[NDArray[np.float32]]:
        signature = plain_signature(inputs, data_format) if data_type is pass_through is None else None
        if signature in self._direct:
            return self._direct[signature].run(*inputs)
        call = Call.of(self._expected, inputs, data_type, data_format, pass_through)
        parts = split_batch(call.arrays, self._expected)
        session = self._session_for(call.dtypes)
        results = [session.run(*in_logical_order(part, call.raw, session), layout="NHWC") for part in parts]
        self._has_run = True
        if len(results) == 1:
            if signature and fits(inputs, self._expected) and all(each.dtype == np.float32 for each in results[0]):
                self._direct[signature] = session
            return [output.astype(np.float32, copy=False) for output in results[0]]
        if any(output.shape[:1] != parts[0][0].shape[:1] for output in results[0]):
            raise rz.InputError(
                f"the model takes a batch of {len(parts[0][0])}, and its outputs have no batch axis along which to "
                f"join {len(parts)} runs. Call inference once for each"
            )
        return [np.concatenate(outputs).astype(np.float32, copy=False) for outputs in zip(*results)]

    def _session_for(self, dtypes: Dtypes) -> rz.Session:
        if dtypes in self._by_dtypes:
            return self._by_dtypes[dtypes]
        if self._by_dtypes and self._has_run:
            if self._can_share and self._file.is_at_its_path():
                with contextlib.suppress(rz.UnsupportedError):
                    return self._load(dtypes, next(iter(self._by_dtypes.values())))
            for held, session in self._by_dtypes.items():
                if _serves(held, dtypes):
                    return session
            # Keep float32 where it was needed before, or two inputs could take turns at forcing a load.
            dtypes = tuple(have if _serves((have,), (want,)) else want for have, want in zip(held, dtypes))
        return self._load(dtypes, None)

    def _load(self, dtypes: Dtypes, donor: rz.Session | None) -> rz.Session:
        model = self._file.path_or_bytes()
        self._direct.clear()
        if donor is None:
            self.close()  # first, so that the weights are never in memory twice
        elif len(self._by_dtypes) == MAX_SESSIONS:
            self._by_dtypes.pop(list(self._by_dtypes)[1]).close()
        session = rz.Session(model, input_dtypes=list(dtypes), cores=self._cores, weights_from=donor)
        self._by_dtypes[dtypes] = session
        return session

    def close(self) -> None:
        while self._by_dtypes:
            self._by_dtypes.popitem()[1].close()
