"""What a runtime said and computed for one model, read from a file."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, Optional, Union

from .._base.arrays import Array
from .._base.exports import publish
from .._errors import AllocationError, ModelError
from . import recording_file
from .description import describe
from .model_file import PathOrBytes, read_chunks


class RecordedRun(NamedTuple):
    """Read-only arrays by name: inputs as `Session.run` takes them, and outputs as it returned them."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]


class Recording:
    """A model's true attributes and some of its runs. Get one from `record` or `Recording.load`.

    Attributes:
        path: The file that it was read from.
        runs: In the order in which they were made.
        input_dtypes: The session option under which the inputs mean what they meant then.
        backend: Where it was made: "rknn" or "mock".
        runtime: The runtime's version there.
        driver: The driver's version there.
        soc: The SoC there, or the model's platform if the kernel did not say.
    """

    def __init__(self, path: Union[str, os.PathLike[str]]) -> None:
        self.path = recording_file.checked_path(path)
        try:
            self._manifest, arrays = recording_file.read(self.path)
            ins, outs = ([tensor["name"] for tensor in self._manifest[side]] for side in ("inputs", "outputs"))
            self.runs = tuple(RecordedRun(dict(zip(ins, run)), dict(zip(outs, run[len(ins) :]))) for run in arrays)
        except MemoryError:
            raise AllocationError(f"The recording {self.path!r} does not fit in memory. Record fewer runs.") from None
        self.input_dtypes: dict[str, str] = {
            tensor["name"]: "native" if tensor["native"] else tensor["dtype"] for tensor in self._manifest["inputs"]
        }
        made_on = self._manifest["made_on"]
        self.backend: str = made_on["backend"]
        self.runtime: str = made_on["runtime"]
        self.driver: str = made_on["driver"]
        self.soc: str = made_on["soc"]

    @classmethod
    def load(cls, path: Union[str, os.PathLike[str]]) -> "Recording":
        """Raises ModelError for a file that is missing, damaged or of a newer format."""
        return cls(path)

    def check_model(self, model: PathOrBytes, offset: int = 0, size: Optional[int] = None) -> None:
        """Raise ModelError, with the difference, unless this is the very model that was recorded."""
        recorded, given = self._manifest["model"], identify(model, offset, size)
        if recorded["sha256"] != given["sha256"]:
            raise ModelError(
                f"The recording {self.path!r} was made with another model: {next(_differences(recorded, given))}. "
                "Record this model, or use the one that was recorded."
            )

    def __repr__(self) -> str:
        return f"<Recording of {len(self.runs)} runs on {self.soc} ({self.backend}, runtime {self.runtime})>"


publish("rknnzero", RecordedRun, Recording)  # users get these without asking the package for their names


def manifest_of(recording: Recording) -> dict[str, Any]:
    return recording._manifest  # noqa: SLF001


def fingerprint(model: PathOrBytes, offset: int, size: int) -> bytes:
    """Names a model by its content, so that it is known again as bytes or inside another file."""
    digest = hashlib.sha256()
    for chunk in read_chunks(model, offset, size):
        digest.update(chunk)
    return digest.digest()


def identify(model: PathOrBytes, offset: int, size: Optional[int]) -> dict[str, Any]:
    """A model's checksum, and enough of its description to say how another differs."""
    description = describe(model, offset, size)
    return {
        "sha256": fingerprint(model, offset, description.size).hex(),
        "size": description.size,
        "toolkit": description.toolkit_version,
        "platforms": list(description.platforms),
        **{
            side: [{"name": t.name, "shape": list(t.shape), "dtype": t.dtype or ""} for t in getattr(description, side)]
            for side in ("inputs", "outputs")
        },
    }


def _differences(recorded: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    """The most telling first."""
    for side in ("inputs", "outputs"):
        then, now = ([tensor["name"] for tensor in model[side]] for model in (recorded, given))
        if then != now:
            yield f"its {side} were {then}, not {now}"
        for old, new in zip(recorded[side], given[side]):
            for field in ("shape", "dtype"):
                if old[field] != new[field]:
                    yield f"the {field} of {old['name']!r} was {old[field]}, not {new[field]}"
    for field, was in (("platforms", "it was for"), ("toolkit", "its toolkit was"), ("size", "its size in bytes was")):
        if recorded[field] != given[field]:
            yield f"{was} {recorded[field]}, not {given[field]}"
    yield (
        "it had the same tensors, but other weights or settings "
        f"(SHA-256 {recorded['sha256'][:12]}, not {given['sha256'][:12]})"
    )
