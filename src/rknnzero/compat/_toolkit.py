"""The part of the toolkit's `rknn.api.RKNN` that runs a compiled model."""

from __future__ import annotations

from typing import Any, NoReturn

import rknnzero as rz

from ._lite import RKNNLite

_CONVERTING = frozenset(
    [
        *("config", "build", "export_rknn", "export_encrypted_rknn_model", "reg_custom_op", "optimize_onnx"),
        *("load_onnx", "load_pytorch", "load_tensorflow", "load_tflite", "load_caffe", "load_darknet"),
        *("hybrid_quantization_step1", "hybrid_quantization_step2", "accuracy_analysis", "codegen"),
    ]
)


class RKNN(RKNNLite):
    """Runs a .rknn model as `rknn.api.RKNN` does, on this board or on the mock. Failures are as in `RKNNLite`.

    The methods that convert a model raise `UnsupportedError`.
    """

    def init_runtime(  # type: ignore[override]
        self,
        target: str | None = None,
        device_id: str | None = None,
        perf_debug: bool = False,
        eval_mem: bool = False,
        async_mode: bool = False,
        core_mask: int = 0,
        fallback_prior_device: str = "cpu",
    ) -> int:
        """Load the model here, whatever `target` is. 0 or -1. Only `core_mask` changes how it runs."""
        with self._logging_failure("init_runtime"):
            if device_id is not None:
                raise rz.UnsupportedError("remote boards are not supported. Run on the board, and leave out device_id")
            return super().init_runtime(core_mask=core_mask)
        return -1

    def inference(  # type: ignore[override]
        self,
        inputs: Any,
        data_format: Any = None,
        inputs_pass_through: Any = None,
        get_frame_id: bool = False,
        *,
        data_type: Any = None,
    ) -> list[Any] | None:
        """Run on a list of arrays. A list of float32 arrays in the model's own layout, or None."""
        return super().inference(inputs, data_type, data_format, inputs_pass_through, get_frame_id)

    def eval_perf(self, is_print: bool = True, fix_freq: bool = True) -> str | None:
        """The time of each layer in a run on zeros, as a table. The clocks are left alone."""
        with self._lock, self._logging_failure("eval_perf"), self._another_session(profile=True) as session:
            session.invoke()
            table = str(session.profile())
            if is_print:
                print(table)
            return table
        return None

    def eval_memory(self, is_print: bool = True) -> dict[str, int] | None:
        """In bytes: `weight_memory`, `internal_memory`, `other_memory` and `total_memory`."""
        with self._lock, self._logging_failure("eval_memory"), self._another_session() as session:
            usage = session.memory_usage
            total = max(usage.runtime_allocated, usage.weights + usage.scratch)
            sizes = {
                "weight_memory": usage.weights,
                "internal_memory": usage.scratch,
                "other_memory": total - usage.weights - usage.scratch,
                "total_memory": total,
            }
            if is_print:
                print(*(f"{name}: {size / 2**20:.2f} MiB" for name, size in sizes.items()), sep="\n")
            return sizes
        return None

    def _another_session(self, *, profile: bool = False) -> rz.Session:
        self._loaded()
        if self._file is None:
            raise rz.StateError("the last load_rknn failed")
        return rz.Session(self._file.path_or_bytes(), profile=profile)

    def __getattr__(self, name: str) -> Any:
        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise rz.UnsupportedError(
                f"RKNN.{name} is for converting models, and rknnzero's drop-in only runs them. Use the vendor's "
                "toolkit (pip install rknn-toolkit2) or `rknnzero convert`, and give the .rknn file to load_rknn"
            )

        if name in _CONVERTING:
            return refuse
        raise AttributeError(f"'RKNN' object has no attribute {name!r}")
