"""The files that a manifest names: found, checked and hashed on the laptop."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import InputError, ModelError, describe, soc_family
from ._board.layout import sha256_of
from ._manifest import Manifest, Sample
from ._toml import child_key, mistake
from ._vision import detect_words, vision_of

_ELF_MACHINES = {183: "aarch64", 40: "armv7l"}


class File(NamedTuple):
    path: Path
    sha256: str
    size: int
    executable: bool = False

    @classmethod
    def at(cls, path: Path) -> File:
        return cls(path, sha256_of(path), path.stat().st_size)


class Application:
    """`files` maps paths inside a release to what goes there on every board. `models` are by name, then by SoC."""

    def __init__(self, manifest: Manifest) -> None:
        if not isinstance(manifest, Manifest):
            raise InputError(f"expected what read_manifest returns, not a {type(manifest).__name__}")
        self.manifest = manifest
        self._folder = manifest.file.parent
        self.files = {f"app/{name}": self._program_file(name) for entry in manifest.files for name in self._walk(entry)}
        self.models = {
            name: {soc: self._model(name, soc, entry) for soc, entry in builds.items()}
            for name, builds in manifest.models.items()
        }
        self.samples = [self._sample(sample) for sample in manifest.samples]
        self.library_architecture = self._library(manifest.library) if manifest.library else None
        self.wheels = self._folder / manifest.wheels if manifest.wheels else None
        if self.wheels and not os.path.isdir(self.wheels):
            raise self._mistake("wheels", f"{self.wheels} is not a folder")
        self.vision = vision_of(manifest)
        extra = self.vision and self.vision.extra
        self.requirements = [*manifest.requirements, *([f"rknnzero[{extra}]"] if extra else [])]
        for word in detect_words(manifest) or ():
            self._check_shipped(word)

    def model_for(self, name: str, soc: str) -> File | None:
        builds = self.models[name]
        return builds.get(soc) or next(
            (file for key, file in builds.items() if soc_family(key) == soc_family(soc)), None
        )

    def _mistake(self, key: str, reason: str) -> InputError:
        return mistake(self.manifest.file, key, reason)

    def _check_shipped(self, word: str) -> None:
        """A file that `rknnzero detect` is given must be on the board too."""
        name = os.path.normpath(word)
        shipped = [*self.files, *(f"app/{model}" for model in self.models)]
        if (
            os.path.isabs(name)
            or "://" in word
            or any(Path(file).is_relative_to(Path("app", name)) for file in shipped)
        ):
            return
        if name.endswith(".rknn") and not name.startswith(".."):
            raise self._mistake("command", f"{word} is not one of the models: {', '.join(self.models)}")
        if name.startswith("~"):
            raise self._mistake("command", f"no shell reads it, so write {word} as a full path")
        if os.path.exists(self._folder / name):
            raise self._mistake("command", f"{word} would not be on the board. Add it to `files`")

    def _file(self, key: str, entry: str) -> File:
        path = self._folder / entry
        if not os.path.isfile(path):
            reason = "is not a regular file" if os.path.exists(path) else "does not exist"
            raise self._mistake(key, f"{path} {reason}. Paths start at the manifest's folder")
        try:
            return File.at(path)
        except OSError as error:
            raise self._mistake(key, f"{path} cannot be read ({error.strerror})") from None

    def _program_file(self, name: str) -> File:
        file = self._file("files", name)
        return file._replace(executable=bool(file.path.stat().st_mode & 0o100))

    def _walk(self, entry: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        path = self._folder / entry
        if not os.path.isdir(path):
            yield entry
            return
        if os.path.realpath(path) in above:
            raise self._mistake("files", f"{path} links back to a folder that holds it. Remove the link")
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            raise self._mistake("files", f"{path} cannot be listed ({error.strerror})") from None
        for name in names:
            if not name.startswith(".") and name != "__pycache__":  # .git and .env stay at home unless named
                yield from self._walk(Path(entry, name).as_posix(), (*above, os.path.realpath(path)))

    def _model(self, name: str, soc: str, entry: str) -> File:
        key = child_key(child_key("models", name), soc)
        file = self._file(key, entry)
        try:
            platforms = describe(file.path).platforms
        except ModelError as error:
            raise self._mistake(key, str(error)) from None
        if soc_family(soc) not in map(soc_family, platforms):
            raise self._mistake(key, f"{entry} was compiled for {', '.join(platforms)}. Compile it for {soc}")
        return file

    def _sample(self, sample: Sample) -> dict[str, object]:
        return {
            "key": sample.key,
            "model": f"app/{sample.model}",
            "inputs": [self._array(f"{sample.key}.inputs", entry) for entry in sample.inputs],
            "outputs": [self._array(f"{sample.key}.outputs", entry) for entry in sample.outputs],
            "tolerance": sample.tolerance,
            "input_dtypes": list(sample.input_dtypes) or None,
        }

    def _array(self, key: str, entry: str) -> str:
        file = self._file(key, entry)
        try:
            # Mapping takes only .npy, never unpickles, and allocates nothing for what a header claims.
            array = np.lib.format.open_memmap(os.fspath(file.path), mode="r")  # type: ignore[no-untyped-call,unused-ignore]
        except Exception:  # NumPy's header parser lets several kinds through
            raise self._mistake(key, f"{entry} is not a whole .npy file of numbers. Write it with numpy.save") from None
        if array.dtype.kind not in "biuf" or not array.size or np.isnan(array).any():
            raise self._mistake(key, f"{entry} must hold real numbers, at least one and no NaN")
        self.files[f"samples/{file.sha256}.npy"] = file
        return f"samples/{file.sha256}.npy"

    def _library(self, entry: str) -> str:
        file = self.files["lib/librknnrt.so"] = self._file("library", entry)
        with file.path.open("rb") as stream:
            header = stream.read(20)
        architecture = _ELF_MACHINES.get(int.from_bytes(header[18:], "little"))
        if not header.startswith(b"\x7fELF") or not architecture:
            raise self._mistake("library", f"{entry} is not a shared library for ARM Linux. Give a librknnrt.so")
        return architecture
