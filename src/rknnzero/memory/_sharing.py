"""Passing a buffer to another process over a Unix socket.

A message comes with two fds: the dma-buf, and the writing end of a pipe. The receiver holds the second for as long as
it uses the memory, so the sender sees the end of the pipe when it is done, also if it dies.
"""

import array
import errno
import functools
import os
import socket
import struct
import threading
from typing import Any

from .._errors import AllocationError, InputError, StateError, UnsupportedError
from .._runtime.choice import BackendChoice, choose
from ._buffer import Buffer, kernel_of, lend_part, mapping_of

_MAGIC, _VERSION = b"RKZB", 1
_MESSAGE = struct.Struct("<4sHHQQQ")  # magic, version, properties, offset, size, the dma-buf's physical address or 0
_UNCACHED, _CONTIGUOUS, _BELOW_4GIB, _WHOLE_SYNCS = 1, 2, 4, 8
_MOST_FDS = 253  # all that one message can carry, so that none arrives unseen
_MOMENT = 1.0  # seconds; only a child forked just then can hold the pipe for longer
_NO_FDS_LEFT = "Close some buffers, or raise `ulimit -n`"


def send_buffer(sock: socket.socket, buffer: Buffer) -> threading.Event:
    """Share a buffer with the process that calls `receive_buffer` at the other end. Nothing is copied.

    You may close `buffer` at once: its allocator gets the memory back only when the receiver has let go of it too.
    The result is set at that moment. The receiver can reach the whole dma-buf, not only this part of it.
    """
    _check_socket(sock)
    if not isinstance(buffer, Buffer):
        raise InputError(f"send_buffer takes a Buffer, not {type(buffer).__name__}")
    if (fd := buffer.fd) is None:
        raise UnsupportedError("physical memory has no fd to send. Allocate from a DmaHeap, contiguous if need be")
    message = _message_for(buffer)
    token, released = _lend_until_closed(buffer)
    try:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd, token]))]
        sent = sock.sendmsg([message], rights, getattr(socket, "MSG_NOSIGNAL", 0))
        if sent < len(message):
            sock.sendall(message[sent:])
    except OSError as error:
        os.close(token)
        released.wait(_MOMENT)  # so that a failed send has changed nothing
        if isinstance(error, (BlockingIOError, socket.timeout)):
            raise
        raise _broken("sendmsg", error) from None
    except BaseException:
        os.close(token)
        raise
    os.close(token)
    return released


def receive_buffer(sock: socket.socket, *, backend: BackendChoice = None) -> Buffer:
    """The next buffer from `send_buffer`. StateError means that the peer has closed; timeouts are the socket's own."""
    _check_socket(sock)
    backend = None if backend is None else choose(backend)
    fds: list[int] = []
    try:
        properties, offset, size, physical_address = _read_message(sock, fds)
        with Buffer.from_fd(fds[0], size, offset, backend=backend) as whole:
            mapping = mapping_of(whole)
            mapping.cached &= not properties & _UNCACHED
            mapping.contiguous |= bool(properties & _CONTIGUOUS)
            mapping.below_4gib |= bool(properties & _BELOW_4GIB)
            mapping.whole_syncs_only |= bool(properties & _WHOLE_SYNCS)
            if physical_address:
                mapping.locate(physical_address)
            return lend_part(whole, 0, size, functools.partial(os.close, fds.pop()))
    finally:
        for fd in fds:
            os.close(fd)


def _check_socket(sock: Any) -> None:
    if not isinstance(sock, socket.socket) or sock.family != socket.AF_UNIX:
        raise InputError(f"only a Unix socket, as from socket.socketpair(), can carry a buffer, and not {sock!r}")


def _message_for(buffer: Buffer) -> bytes:
    mapping, kernel = mapping_of(buffer), kernel_of(buffer)
    # Without an IOMMU the driver keeps its own memory where the NPU can reach it.
    reachable = mapping.made_by_runtime and kernel is not None and kernel.iommu() is False
    properties = (
        _UNCACHED * (not mapping.cached)
        | _CONTIGUOUS * (mapping.contiguous or reachable)
        | _BELOW_4GIB * (mapping.below_4gib or reachable)
        | _WHOLE_SYNCS * mapping.whole_syncs_only
    )
    return _MESSAGE.pack(_MAGIC, _VERSION, properties, buffer.offset, buffer.size, mapping.physical_address or 0)


def _lend_until_closed(buffer: Buffer) -> tuple[int, threading.Event]:
    """An fd, and an event. The memory stays allocated until every copy of the fd is closed, which sets the event."""
    held, released = buffer.slice(0, buffer.size), threading.Event()
    pipe: tuple[int, ...] = ()
    try:
        pipe = watched, token = os.pipe()
        threading.Thread(target=_hold, args=(held, watched, released), name="rknnzero-sent", daemon=True).start()
    except (OSError, RuntimeError) as error:
        held.close()
        for fd in pipe:
            os.close(fd)
        raise AllocationError(f"each sent buffer takes an fd and a thread ({error}). {_NO_FDS_LEFT}") from None
    return token, released


def _hold(held: Buffer, watched: int, released: threading.Event) -> None:
    with held, open(watched, "rb", buffering=0) as pipe:
        while pipe.read(1):
            continue
    released.set()


def _read_message(sock: socket.socket, fds: list[int]) -> list[int]:
    """Every fd that arrives is added to `fds`, whatever happens."""
    data, flags = _read_part(sock, _MESSAGE.size, fds)
    if not data and not fds:
        raise StateError("the peer has closed the socket, so no buffer will come")
    while sock.type == socket.SOCK_STREAM and len(data) < _MESSAGE.size and _MAGIC.startswith(data[:4]):
        try:
            more, _ = _read_part(sock, _MESSAGE.size - len(data), fds)
        except (BlockingIOError, socket.timeout):
            break
        if not more:
            break
        data += more
    if flags & socket.MSG_CTRUNC:
        raise AllocationError(f"a buffer was dropped, because no file descriptor is left for it. {_NO_FDS_LEFT}")
    version = int.from_bytes(data[4:6], "little")
    if data[:4] == _MAGIC and len(data) >= 6 and version != _VERSION:
        raise UnsupportedError(
            f"the peer sent a message of version {version}, and this rknnzero reads {_VERSION}. Update the older one"
        )
    if data[:4] != _MAGIC or len(data) != _MESSAGE.size or flags & socket.MSG_TRUNC or len(fds) != 2:
        raise InputError(
            f"{len(data)} bytes with {len(fds)} fds arrived, which is no whole message from send_buffer. "
            "Read whatever else the peer sends in the order that it was sent"
        )
    return list(_MESSAGE.unpack(data)[2:])


def _read_part(sock: socket.socket, size: int, fds: list[int]) -> tuple[bytes, int]:
    arrived = array.array("i")
    room = socket.CMSG_SPACE(_MOST_FDS * arrived.itemsize)
    try:  # socket.recv_fds would ignore the flag
        data, ancillary, flags, _ = sock.recvmsg(size, room, getattr(socket, "MSG_CMSG_CLOEXEC", 0))
    except (BlockingIOError, socket.timeout):
        raise
    except OSError as error:
        raise _broken("recvmsg", error) from None
    for level, kind, content in ancillary:
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
            arrived.frombytes(content[: len(content) - len(content) % arrived.itemsize])
    fds += arrived
    for fd in arrived:
        os.set_inheritable(fd, False)  # macOS lacks the flag
    return data, flags


def _broken(call: str, error: OSError) -> Exception:
    if error.errno == errno.ETOOMANYREFS:
        return AllocationError(
            "too many buffers are on their way. Let the peer receive some", call=call, code=error.errno
        )
    message = f"the socket is closed or not connected ({error.strerror}), so no buffer can pass. Connect again"
    return StateError(message, call=call, code=error.errno)
