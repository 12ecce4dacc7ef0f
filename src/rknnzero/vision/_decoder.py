"""Packets into pictures: by Rockchip's decoder where there is one that can, and otherwise in software."""

from __future__ import annotations

import os
from typing import Any

from .. import UnsupportedError
from ._av import pyav
from ._lender import MOST_LENT
from ._orientation import Orientation, orientation_of
from ._source import log

_DEVICE = "/dev/mpp_service"
_HARDWARE_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")  # others come out in formats that Frame lacks
_TRIAL_PACKETS = 300  # hardware that makes no picture of this many is given up


class Decoder:
    def __init__(self, stream: Any, name: str, hardware: bool | None, *, endless: bool) -> None:
        self._source_name, self._endless, self._demanded = name, endless, hardware
        self._codec = self._software = stream.codec_context
        if self._software is None:
            raise UnsupportedError(f"this PyAV has no decoder for {name}")
        self.damaged = 0  # packets that could not be decoded
        self.orientation: Orientation | None = None  # of the first picture
        self._trial: list[Any] | None = None  # until the hardware's first picture, what software would start from
        # A thread for each frame would delay a stream, and lose the frames after a damaged one at a file's end.
        self._software.thread_type = "SLICE"
        if hardware is not False:
            self._try_hardware()

    @property
    def name(self) -> str:
        return str(self._codec.name)

    def decode(self, packet: Any) -> list[Any]:
        """None marks the end, and gives the pictures that were held back."""
        if self._trial is None:
            return self._decode(self._codec, packet)
        self._trial.append(packet)
        try:
            if pictures := self._decode(self._codec, packet):
                self._end_trial()
                return pictures
            if packet is not None and len(self._trial) < _TRIAL_PACKETS:
                return []
            problem = "it made no picture"
        except pyav().FFmpegError as error:
            problem = f"it failed ({error.strerror})"
        packets, self._trial, self._codec, self.damaged = self._trial, None, self._software, 0
        self._without_hardware(problem)
        return [picture for packet in packets for picture in self._decode(self._software, packet)]

    def _decode(self, codec: Any, packet: Any) -> list[Any]:
        try:
            pictures: list[Any] = codec.decode(packet)
        except pyav().FFmpegError as error:  # software decoders report damage under many codes
            if isinstance(error, MemoryError) or not (codec is self._software or isinstance(error, ValueError)):
                raise
            self.damaged += 1
            return []
        if pictures and codec is self._software and self.orientation is None:
            self.orientation = orientation_of(pictures[0])
        return pictures

    def _end_trial(self) -> None:
        packets, self._trial = self._trial or [], None
        if not self._endless:  # only the stream's own decoder knows the orientation, and it tells through a picture
            self._decode(self._software, packets[0])
            self._decode(self._software, None)

    def _try_hardware(self) -> None:
        av, software = pyav(), self._software
        if "rkmpp" not in av.codec.hwaccel.hwdevices_available():
            if self._demanded:
                self._without_hardware("this PyAV lacks it. On a board: pip uninstall av && pip install pyav-rkmpp")
            return
        name = f"{software.codec.canonical_name}_rkmpp".replace("video_", "_")  # FFmpeg calls MPEG-2 mpeg2video
        if name not in av.codecs_available or software.pix_fmt not in (None, *_HARDWARE_FORMATS):
            return self._without_hardware(f"it does not take {software.codec.canonical_name} in {software.pix_fmt}")
        try:
            os.close(os.open(_DEVICE, os.O_RDWR))
            device = av.codec.hwaccel.HWAccel("rkmpp", allow_software_fallback=False, is_hw_owned=True)
            codec = av.CodecContext.create(name, "r", hwaccel=device)
            codec.extradata, codec.width, codec.height = software.extradata, software.width, software.height
            codec.options = {"extra_hw_frames": str(MOST_LENT)}  # allocated only when they are needed
            codec.open()
        except (OSError, av.FFmpegError) as error:
            return self._without_hardware(f"it cannot be opened ({error.strerror}). Run `rknnzero doctor`")
        self._codec, self._trial = codec, []

    def _without_hardware(self, problem: str) -> None:
        if self._demanded:
            raise UnsupportedError(f"Rockchip's decoder cannot decode {self._source_name}: {problem}")
        log.warning("%s is decoded in software, not by Rockchip's decoder: %s", self._source_name, problem)
