"""The metadata.yaml that Ultralytics saves beside a model."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ... import InputError
from .._labels import names_in, read_yaml


def metadata_beside(model: str | None) -> dict[str, Any] | None:
    """Its `task`, `names`, `kpt_shape` and `quantize`, checked, and its `path`."""
    if not model or not (path := Path(model).with_name("metadata.yaml")).is_file():
        return None
    fields = read_yaml(path)
    shape, arguments = fields.get("kpt_shape"), fields.get("args")
    if fields.get("task") == "pose" and not (
        isinstance(shape, list) and re.fullmatch(r"\['[1-9][0-9]{0,3}', '[23]'\]", repr(shape))
    ):
        raise InputError(f"{path} is a pose model's, so it needs a kpt_shape such as [17, 3], not {shape!r}")
    return {
        "path": path,
        "task": fields.get("task"),
        "names": names_in(fields, path) if "names" in fields else None,
        "kpt_shape": list(map(int, shape or ())) if fields.get("task") == "pose" else None,
        "quantize": arguments.get("quantize") if isinstance(arguments, dict) else None,
    }
