"""What a .rknn file says about itself in plain text. Needs no runtime, and guards the runtime against bad files."""

import math
from typing import Any, NamedTuple, Optional, Union

from .bounded_json import BrokenStringError, parse_json, parse_literal
from .model_file import PathOrBytes, Window, has_root_table, open_model, read_body_strings, read_container, search_body

MAX_CUSTOM_OPS = 4096
MAX_DIMS = 16  # What the runtime's tensor attributes can hold.

# Slots of the body's root table.
_FAMILY, _DETAILS, _COMPILER, _PLATFORM, _CUSTOM_STRING = 1, 3, 7, 8, 11
_INPUT_TYPES, _OUTPUT_TYPES, _BATCH, _SHAPE_KIND, _CUSTOM_OPS = 12, 13, 14, 16, 21
_SLOTS = (_FAMILY, _DETAILS, _COMPILER, _PLATFORM, _CUSTOM_STRING, _INPUT_TYPES, _OUTPUT_TYPES, _BATCH)
_SLOTS_FROM_FORMAT_6 = (*_SLOTS, _SHAPE_KIND, _CUSTOM_OPS)


class TensorDescription(NamedTuple):
    """An input or an output. `None` means that the file does not say."""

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
    scale, zero_point = _quantization(dtype, details.get("quant_tab", {}).get(name, {}))
    if scale is not None and not (0 < scale < math.inf and abs(zero_point or 0) < 1 << 31):
        raise ValueError(f"{name!r} cannot have the scale {scale} and the zero point {zero_point}")
    shape = _shape(entry["size"])
    return TensorDescription(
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


def _shape(dims: Any) -> tuple[int, ...]:
    if len(_checked(dims, list)) > MAX_DIMS or not all(0 <= _checked(dim, int) < 1 << 32 for dim in dims):
        raise ValueError(f"{dims} is no shape")
    return tuple(dims)


def _floats(values: Any) -> Optional[tuple[float, ...]]:
    return tuple(map(float, _checked(values, list))) if values else None


def _quantization(dtype: Optional[str], entry: Any) -> Union[tuple[float, int], tuple[None, None]]:
    """Scale and zero point: as stated for a model that came quantised, else from the calibrated range."""
    if dtype not in ("int8", "int16"):
        return None, None
    scales, zero_points, lows, highs = (list(entry.get(key) or ()) for key in ("scale", "zero_point", "min", "max"))
    if len(scales) == 1 and len(zero_points) == 1:
        shift = 128 if entry.get("dtype") == "uint8" and dtype == "int8" else 0
        return float(scales[0]), int(zero_points[0]) - shift
    if len(lows) != 1 or len(highs) != 1:
        return None, None
    low, high = min(lows[0], 0), max(highs[0], 0)
    if not 0 < high - low < math.inf:
        return None, None
    if (dtype, entry.get("qtype")) == ("int8", "asym"):
        scale = (high - low) / 255
        return scale, round(-128 - low / scale)
    if (dtype, entry.get("qtype")) == ("int16", "dfp"):
        fraction_bits = 15 - math.ceil(math.log2(max(high, -low)))
        if fraction_bits > 0:
            return 1 / (2.0**fraction_bits - 1), 0  # Not quite a power of two, as the runtime reports it.
    return None, None
