"""What a manifest shows of an application's use of `rknnzero.vision`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ._manifest import Manifest

_CAMERA = re.compile(r"/dev/(video[^/]*|v4l/.+)")
# The options of `rknnzero detect` whose value is nothing that it reads.
_SETTINGS = {"--head", "--confidence", "--iou", "--anchors", "--fit", "--frames", "--save", "--backend"}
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
    """What a command that is `rknnzero detect` reads: its model, sources and labels. None for any other command."""
    command = manifest.command
    if command[0].startswith("python") and "-m" in command:
        command = command[command.index("-m") + 1 :]
    if command[:2] != ("rknnzero", "detect"):
        return None
    pairs = zip(command[1:], command[2:])
    words = _values([word for last, word in pairs if not _SETTINGS & {last, word.partition("=")[0]}])
    is_camera = re.compile("[0-9]{1,4}").fullmatch
    return [f"/dev/video{int(word)}" if is_camera(word) and word not in manifest.files else word for word in words]


def _values(words: Sequence[str]) -> list[str]:
    return list(filter(None, (word.partition("=")[2] if word.startswith("-") else word for word in words)))


def vision_of(manifest: Manifest) -> Vision | None:
    """None unless the command is `rknnzero detect`, or the requirements ask for one of its extras."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    required = [(canonicalize_name(each.name), each.extras) for each in map(Requirement, manifest.requirements)]
    extras = {extra for name, wanted in required if name == "rknnzero" for extra in wanted}
    words = detect_words(manifest)
    if words is None and not extras & {"vision", "video"}:
        return None
    named = [*_values(manifest.command), *manifest.environment.values(), *(words or ())]
    cameras = sorted(set(filter(_CAMERA.fullmatch, named)))
    saves = any(word.partition("=")[0] == "--save" for word in manifest.command)
    plays = words is not None and (saves or any(_may_be_video(word, manifest) for word in words))
    has_av = any(name == "pyav-rkmpp" for name, _ in required)  # it installs as `av`, so PyAV must stay away
    extra = None if words is None else "video" if plays and not has_av else "vision"
    return Vision(extra, cameras, plays or has_av or "video" in extras)


def _may_be_video(word: str, manifest: Manifest) -> bool:
    """In doubt it is one: PyAV too many costs disk space, and PyAV too few costs the service."""
    if "://" in word:
        return True
    if _CAMERA.fullmatch(word) or word in manifest.models or PurePosixPath(word).suffix.lower() in _NO_VIDEO:
        return False
    return os.path.isabs(word) or not os.path.isdir(manifest.file.parent / word)
