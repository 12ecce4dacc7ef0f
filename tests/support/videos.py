"""Clips whose frames can be told apart, and a server that streams them on the loopback address."""

import contextlib
import io
import socket
import threading
import time

import av
import numpy as np


def picture(number, width=64, height=48):
    """Red above and blue below. The green in both tells the number, up to 24."""
    array = np.zeros((height, width, 3), np.uint8)
    array[: height // 2, :, 0] = array[height // 2 :, :, 2] = 200
    array[..., 1] = number % 25 * 10
    return array


def number_of(frame):
    """Which picture it is. It must be upright and in the right colours."""
    array = frame.to_array().astype(int)
    top, bottom = array[frame.height // 4, frame.width // 2], array[-frame.height // 4, frame.width // 2]
    number = round(top[1] / 10)
    assert np.abs([top - (200, number * 10, 0), bottom - (0, number * 10, 200)]).max() <= 6, (top, bottom)
    return number


def write(target, count=10, *, size=(64, 48), fps=25, codec="libx264", pixels="yuv420p", format=None, gop=5):
    with av.open(target if format else f"file:{target}", "w", format=format) as container:
        settings = {"qp": "4", "preset": "veryfast", "threads": "1"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=fps, options=settings)
        stream.width, stream.height, stream.pix_fmt, stream.gop_size = *size, pixels, gop
        converter = av.video.reformatter.VideoReformatter()
        for number in range(count):
            array = picture(number, *size)
            container.mux(stream.encode(converter.reformat(av.VideoFrame.from_ndarray(array), format=pixels)))
        container.mux(stream.encode())
    return target


def copy_of(source, target, *, matrix=None, sound_seconds=0, **options):
    """The same pictures in another container. `matrix` is degrees anticlockwise, and then whether to mirror."""
    with av.open(str(source)) as old, av.open(str(target), "w", options=options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        sound = new.add_stream("aac", rate=8000, layout="mono") if sound_seconds else None
        if matrix:
            stream.set_display_rotation(matrix[0], hflip=matrix[1])
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            new.mux(sound.encode(silence) + sound.encode())
    return target


def transport_stream(count=10, **settings):
    return write(io.BytesIO(), count, format="mpegts", **settings).getvalue()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


class Server:
    """Calls `serve(client, server)` for one connection after another. It refuses them until it is entered."""

    def __init__(self, serve):
        self._serve, self._socket = serve, socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(0.02)
        self._thread = threading.Thread(target=self._run)
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.connections, self.ending = 0, threading.Event()

    def __enter__(self):
        self._socket.listen()
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.ending.set()
        self._thread.join()
        self._socket.close()

    def _run(self):
        while not self.ending.is_set():
            with contextlib.suppress(OSError), self._socket.accept()[0] as client:
                self.connections += 1
                self._serve(client, self)
