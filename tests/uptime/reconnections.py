"""Work for soak.py: a stream that ends again and again."""

import contextlib
import itertools
import logging
import queue
from unittest import mock

import rknnzero as rz
from rknnzero import vision
from support import models, videos


@contextlib.contextmanager
def reconnections(backend):
    """Gives a function that serves one connection, at another size than the last, and fits its frames."""
    sizes = itertools.cycle([(size[0], videos.transport_stream(10, size=size)) for size in [(64, 48), (96, 64)]])
    orders, idle = queue.SimpleQueue(), queue.SimpleQueue()

    def serve(client, _):
        idle.put(None)
        client.sendall(orders.get())

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("rknnzero.vision._video._FIRST_PAUSE", 0))
        stack.enter_context(mock.patch.object(logging.getLogger("rknnzero.vision"), "disabled", True))
        session = stack.enter_context(rz.Session(models.path("cpu_only_image_i8"), backend=backend))
        server = stack.enter_context(videos.Server(serve))
        stack.callback(orders.put, b"")
        video = stack.enter_context(vision.Video(f"tcp://{server.address}", wait=False, timeout=60, hardware=False))

        def once():
            width, data = next(sizes)
            orders.put(data)
            idle.get(timeout=60)  # so the next connection is open, and every census finds the same
            with video.read(60) as frame:
                assert (frame.width, videos.number_of(frame)) == (width, 9)
                vision.fit(frame, session.inputs[0])

        idle.get(timeout=60)
        yield once
        assert video.reconnections == server.connections - 2
