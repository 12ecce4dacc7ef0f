"""What a .rknn file says about itself in plain text. Needs no runtime, and guards the runtime against bad files."""

import math
from typing import Any, NamedTuple, Optional, cast

from .bounded_json import BrokenStringError, parse_json, parse_literal
from .calibration import scale_and_zero_point
from .model_file import PathOrBytes, Window, has_root_table, open_model, read_body_strings, read_container, search_body

MAX_CUSTOM_OPS = 4096
MAX_DIMS = 16  # What the runtime's tensor attributes can hold.
_NORMALISED_CHANNELS = 4  # The runtime keeps no more means than this.

# Slots of the body's root table.
_FAMILY, _DETAILS, _COMPILER, _PLATFORM, _CUSTOM_STRING = 1, 3, 7, 8, 11
_INPUT_TYPES, _OUTPUT_TYPES, _BATCH, _SHAPE_KIND, _CUSTOM_OPS = 12, 13, 14, 16, 21
_SLOTS = (_FAMILY, _DETAILS, _COMPILER, _PLATFORM, _CUSTOM_STRING, _INPUT_TYPES, _OUTPUT_TYPES, _BATCH)
_SLOTS_FROM_FORMAT_6 = (*_SLOTS, _SHAPE_KIND, _CUSTOM_OPS)


class _TensorFields(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """The source model's shape (NCHW for ONNX images), before `batch_size`. The largest, for a dynamic model."""
    dtype: Optional[str] = None
    scale: Optional[float] = None
    zero_point: Optional[int] = None
    mean: Optional[tuple[float, ...]] = None
    std: Optional[tuple[float, ...]] = None
    rgb2bgr: bool = False
    shapes: tuple[tuple[int, ...], ...] = ()
    """Every shape of a dynamic model, in the same order for each tensor."""
    layout: Optional[str] = None
    """The order of a 4-D `shape`, as the file states it: "NCHW" for models from ONNX."""


class TensorDescription(_TensorFields):
    """An input or an output. `None` means that the file does not say."""

    # Not in the tuple, since more fields would break programs that unpack it, or compare it with a stored one.
    _in_source = cast("tuple[Optional[str], Optional[tuple[int, ...]]]", (None, None))

    def _replace(self, /, **changes: Any) -> "TensorDescription":
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    @property
    def source_dtype(self) -> Optional[str]:
        """Its type in the source model. If that came quantised, raw values are its integers, with no mean or std."""
        return self._in_source[0]

    @property
    def source_shape(self) -> Optional[tuple[int, ...]]:
        """Its shape in the source model, only if the toolkit made another of it, as with `remove_reshape`."""
        return self._in_source[1]

    @property
    def applied_mean(self) -> Optional[tuple[float, ...]]:
        """As runtimes 1.5.2 and 1.6.0 use `mean`: its first value serves every channel after the fourth, and the
        whole of an input that is not 4-D."""
        return self._applied(self.mean)

    @property
    def applied_std(self) -> Optional[tuple[float, ...]]:
        """Likewise for `std`."""
        return self._applied(self.std)

    def _applied(self, values: Optional[tuple[float, ...]]) -> Optional[tuple[float, ...]]:
        if not values:
            return None
        channels = self.shape[3 if self.layout == "NHWC" else 1] if len(self.shape) == 4 else 1
        kept = values[: max(1, min(channels, _NORMALISED_CHANNELS))]
        return kept + values[:1] * (len(values) - len(kept))


def lost_normalisation(tensor: TensorDescription) -> Optional[str]:
    if (tensor.applied_mean, tensor.applied_std) == (tensor.mean or None, tensor.std or None):
        return None
    which = "every channel after the fourth" if len(tensor.shape) == 4 else "all of an input that is not 4-D"
    return (
        f"Input {tensor.name!r} may not be normalised as it was configured: runtimes 1.5.2 and 1.6.0 give the first "
        f"mean and std to {which}. Normalise it in the graph instead."
    )


def source_offset(tensor: TensorDescription) -> Optional[int]:
    """If the source model has it as quantised integers, by how much they exceed the stored ones."""
    if tensor.scale is None or tensor.dtype != "int8":
        return None
    return {"int8": 0, "uint8": 128}.get(tensor.source_dtype or "")


class ModelDescription(NamedTuple):
    format: int
    toolkit_version: str
    platforms: tuple[str, ...]
    inputs: tuple[TensorDescription, ...]
    outputs: tuple[TensorDescription, ...]
    batch_size: int
    dynamic: bool
    custom_string: str
    custom_ops: tuple[str, ...]
    size: int
    """The model's own length in bytes, whatever follows it."""


def describe(model: PathOrBytes, offset: int = 0, size: Optional[int] = None) -> ModelDescription:
    """Read the description of a model, given as a path or as bytes. Raises ModelError for anything else.

    Damage inside the compiled graph or the weights cannot be seen: the format has no checksum.
    """
    with open_model(model, offset, size) as window:
        container = read_container(window)
        if b'"ovxlib_version"' in container.block:  # The software of the first generation's NPUs.
            raise window.error(
                "made by rknn-toolkit for another NPU (RK1808, RK3399Pro, RV1109 or RV1126). "
                "Convert its source model again with rknn-toolkit2."
            )
        if has_root_table(container):
            texts = read_body_strings(window, container, _SLOTS_FROM_FORMAT_6 if container.format >= 6 else _SLOTS)
            if not texts.get(_FAMILY, b"").startswith(b"RKNPU") or not texts.get(_PLATFORM):
                raise window.damaged("its body is zeroed or overwritten where it should name its NPU")
        else:
            texts = {_DETAILS: search_body(window, container, b"{'attrs'")}
        try:
            block = parse_json(container.block.decode())
            if container.format < 6 and _checked(block["version"], str).startswith("2."):
                raise window.damaged(f"its header says format {container.format}, which its toolkit does not write")
            details = _parse_details(window, texts.get(_DETAILS, b"").decode())
            inputs = _tensors(block, "input", details, texts.get(_INPUT_TYPES))
            return ModelDescription(
                format=container.format,
                toolkit_version=_text(block["version"]),
                platforms=tuple(_text(name).lower() for name in _checked(block["target_platform"], list)),
                inputs=inputs,
                outputs=_tensors(block, "output", details, texts.get(_OUTPUT_TYPES)),
                batch_size=_batch_size(texts.get(_BATCH, b"")),
                dynamic=texts.get(_SHAPE_KIND) == b"dynamic_shape" or any(tensor.shapes for tensor in inputs),
                custom_string=texts.get(_CUSTOM_STRING, b"").decode(errors="replace"),
                custom_ops=_custom_ops(texts.get(_CUSTOM_OPS, b"")),
                size=container.size,
            )
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            why = f"{type(error).__name__}: {str(error)[:200]}"
            raise window.damaged(f"its description cannot be read ({why})") from None


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


def _text(value: Any) -> str:
    text: str = _checked(value, str)
    text.encode()  # JSON can spell a lone surrogate, which could not be printed.
    return text


def _batch_size(text: bytes) -> int:
    if len(text) > 10 or int(text or 1) >= 1 << 32:
        raise ValueError(f"{text[:20]!r} is no batch size")
    return max(1, int(text or 1))


def _custom_ops(text: bytes) -> tuple[str, ...]:
    names = text.decode().replace(",", " ").replace(";", " ").split(maxsplit=MAX_CUSTOM_OPS)
    if len(names) > MAX_CUSTOM_OPS:
        raise ValueError(f"its custom operators are over the limit of {MAX_CUSTOM_OPS}")
    return tuple(names)


def _parse_details(window: Window, text: str) -> Any:
    """The body's Python dict."""
    import json

    if not text.startswith("{"):  # Toolkit 1.1 has only a version line here.
        return {}
    try:
        return parse_literal(text)
    except BrokenStringError:
        raise window.damaged("a text in its body has been overwritten") from None
    except json.JSONDecodeError:
        return {}  # Another toolkit may print values that are no literals. The runtime does not need them.


def _tensors(block: Any, side: str, details: Any, types_text: Optional[bytes]) -> tuple[TensorDescription, ...]:
    types = parse_json(types_text.decode()) if types_text else {}
    by_id = {entry["tensor_id"]: entry for entry in block["norm_tensor"]}
    links = sorted((link["left_tensor_id"], link["right_tensor_id"]) for link in block["graph"] if link["left"] == side)
    if not links or len(links) != block[f"{side}_num"] or any(k != index for k, (index, _) in enumerate(links)):
        raise ValueError(f"its {side}s are not all listed")
    # Once for each name, or a small file could list one long mean a million times.
    names = [by_id[tensor_id]["url"] for _, tensor_id in links]
    entries = {name: by_id[tensor_id] for name, (_, tensor_id) in zip(names, links)}
    described = {name: _tensor(entry, details, types) for name, entry in entries.items()}
    if any(by_id[tensor_id]["size"] != entries[name]["size"] for name, (_, tensor_id) in zip(names, links)):
        raise ValueError(f"two different {side}s have one name")
    return tuple(described[name] for name in names)


def _tensor(entry: Any, details: Any, types: Any) -> TensorDescription:
    name = _text(entry["url"])
    attrs = details.get("attrs", {}).get(name, {})
    dtype = _text(entry["dtype"].get("vx_type") or types.get(name, {}).get("dtype", "")) or None
    if dtype == "int8" and details.get("attrs", {}).get(name, {}).get("dtype") == "bool":  # stored as int8
        dtype = "bool"
    scale, zero_point = scale_and_zero_point(dtype, details.get("quant_tab", {}).get(name, {}))
    if scale is not None and not (0 < scale < math.inf and abs(zero_point or 0) < 1 << 31):
        raise ValueError(f"{name!r} cannot have the scale {scale} and the zero point {zero_point}")
    shape = _shape(entry["size"])
    source_shape = attrs.get("shape")
    is_numeric = isinstance(source_shape, list) and all(type(dim) is int for dim in source_shape)
    tensor = TensorDescription(
        name=name,
        shape=shape,
        dtype=dtype,
        scale=scale,
        zero_point=zero_point,
        mean=_floats(attrs.get("mean")),
        std=_floats(attrs.get("std")),
        rgb2bgr=bool(attrs.get("rgb2bgr")),
        shapes=tuple(_shape(dims) for dims in (details.get("dynamic_shapes") or {}).get(name, ())),
        layout=_text(attrs["layout"]).upper() if len(shape) == 4 and attrs.get("layout") else None,
    )
    reshaped = _shape(source_shape) if is_numeric and _is_reshaped(source_shape, shape) else None
    tensor._in_source = _text(attrs.get("dtype") or "") or None, reshaped  # noqa: SLF001
    return tensor


def _shape(dims: Any) -> tuple[int, ...]:
    if len(_checked(dims, list)) > MAX_DIMS or not all(0 <= _checked(dim, int) < 1 << 32 for dim in dims):
        raise ValueError(f"{dims} is no shape")
    return tuple(dims)


def _is_reshaped(source: list[int], shape: tuple[int, ...]) -> bool:
    return len(source) <= MAX_DIMS and tuple(source) != shape and math.prod(source) == math.prod(shape)


def _floats(values: Any) -> Optional[tuple[float, ...]]:
    return tuple(map(float, _checked(values, list))) if values else None
