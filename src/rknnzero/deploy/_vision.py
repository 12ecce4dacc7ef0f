"""What a manifest shows of an application's use of `rknnzero.vision`."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from ._manifest import Manifest

_CAMERA = re.compile(r"/dev/(video[^/]*|v4l/.+)")
_NO_VIDEO = (".rknn", ".txt", ".names", ".json", ".jsonl", ".yaml", ".yml", ".jpg", ".jpeg", ".png", ".bmp", ".webp")


class Vision(NamedTuple):
    extra: str | None
    """The extra of rknnzero that the application's command needs, beyond the manifest's requirements."""
    cameras: list[str]
    decodes: bool

    @property
    def imports(self) -> list[str]:
        return ["cv2", "av"] if self.decodes else ["cv2"]


def detect_words(manifest: Manifest) -> list[str] | None:
    """The arguments and the options' values of a command that is `rknnzero detect`. None for any other."""
    command = manifest.command
    if command[0].startswith("python") and "-m" in command:
        command = command[command.index("-m") + 1 :]
    return _values(command[2:]) if command[:2] == ("rknnzero", "detect") else None


def _values(words: tuple[str, ...]) -> list[str]:
    return list(filter(None, (word.partition("=")[2] if word.startswith("--") else word for word in words)))


def vision_of(manifest: Manifest) -> Vision | None:
    """None unless the command is `rknnzero detect`, or the requirements ask for one of its extras."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    required = [(canonicalize_name(each.name), each.extras) for each in map(Requirement, manifest.requirements)]
    extras = {extra for name, wanted in required if name == "rknnzero" for extra in wanted}
    words = detect_words(manifest)
    if words is None and not extras & {"vision", "video"}:
        return None
    cameras = sorted(set(filter(_CAMERA.fullmatch, [*_values(manifest.command), *manifest.environment.values()])))
    plays = any(_may_be_video(word, manifest) for word in words or ())
    has_av = any(name == "pyav-rkmpp" for name, _ in required)  # it installs as `av`, so PyAV must stay away
    extra = None if words is None else "video" if plays and not has_av else "vision"
    return Vision(extra, cameras, plays or has_av or "video" in extras)


def _may_be_video(word: str, manifest: Manifest) -> bool:
    """In doubt it is one: PyAV too many costs disk space, and PyAV too few costs the service."""
    if "://" in word:
        return True
    suffix = PurePosixPath(word).suffix.lower()
    if _CAMERA.fullmatch(word) or suffix in _NO_VIDEO or word in manifest.models or re.fullmatch(r"[0-9.]+", word):
        return False
    return bool(suffix) or "/" in word or word in manifest.files
