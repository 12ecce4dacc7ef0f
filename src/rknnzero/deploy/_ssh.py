"""Hosts and inventories, for a process that pyinfra did not start. Importing this lets gevent patch the process."""

from __future__ import annotations

import pyinfra_cli  # noqa: F401  # first: it patches the standard library for gevent, as paramiko must find it

# isort: split
import contextlib
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Callable, TypeVar

from gevent import get_hub, getcurrent, joinall
from gevent.lock import Semaphore
from gevent.pool import Group
from pyinfra.api import Config, Inventory, State
from pyinfra.context import ctx_state
from pyinfra_cli.inventory import make_inventory_from_files

from .. import InputError
from ._connection import HostConnection

T = TypeVar("T")

_ADDRESS = re.compile(r"(?:(?P<user>[^\s]+)@)?(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")


def _report_unless_from_paramiko(unraisable: Any, report: Callable[[Any], object] = sys.unraisablehook) -> None:
    """Its files say goodbye in their finalizers, which fails once a connection is cut. The outcome says why."""
    trace = unraisable.exc_traceback
    if not (trace and trace.tb_frame.f_globals.get("__package__") == "paramiko"):
        report(unraisable)


sys.unraisablehook = _report_unless_from_paramiko


def in_parallel(function: Callable[[Any], T], items: Sequence[Any], at_once: int) -> list[T]:
    hub = get_hub()
    hub.NOT_ERROR = tuple({*hub.NOT_ERROR, KeyboardInterrupt, BrokenPipeError})  # raised, but with no traceback printed
    pool, turns = Group(), Semaphore(at_once)

    def in_turn(item: Any) -> T:
        with turns:
            return function(item)

    try:
        with _ctrl_c_ends(pool):
            tasks = [pool.spawn(in_turn, item) for item in items]
            joinall(tasks, raise_error=True)  # at the first exception: following a log never ends by itself
        return [task.value for task in tasks]
    finally:
        pool.kill()


@contextlib.contextmanager
def _ctrl_c_ends(tasks: Group) -> Iterator[None]:
    """Raised in paramiko's own thread, which is a greenlet here, it would end only that, and the tasks would hang."""
    waiter, was_pressed = getcurrent(), False

    def pressed(*_: object) -> None:
        nonlocal was_pressed
        if getcurrent() is waiter or getcurrent() in tasks:  # which may be blocked, as at a password prompt
            raise KeyboardInterrupt
        was_pressed = True
        get_hub().loop.run_callback_threadsafe(lambda: tasks.kill(block=False))

    with contextlib.ExitStack() as stack:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with contextlib.suppress(ValueError):  # only the main thread gets signals
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, pressed))
        yield
    if was_pressed:
        raise KeyboardInterrupt


def connections(
    hosts: Sequence[str], inventory: str | os.PathLike[str] | None, ssh_config: str | os.PathLike[str] | None
) -> list[HostConnection]:
    for name in ("pyinfra", "paramiko"):  # their failures reach the user as outcomes
        logging.getLogger(name).addHandler(logging.NullHandler())
    for what, path in (("SSH configuration", ssh_config), ("inventory", inventory)):
        if path is not None and not os.path.isfile(path):
            raise InputError(f"the {what} {os.fspath(path)} is not a file. Check its path")
    overrides = {"ssh_strict_host_key_checking": "yes"}
    if ssh_config is not None:
        overrides["ssh_config_file"] = os.fspath(ssh_config)
    if inventory is None:
        known = Inventory(([_address(host) for host in dict.fromkeys(hosts)], {}), override_data=overrides)
        State(known, Config())
    else:
        try:
            with ctx_state.use(State()):
                known = make_inventory_from_files(os.fspath(inventory), overrides)
            State(known, Config())
        except Exception as error:  # it is the user's Python
            cause = getattr(error, "exception", error)
            raise InputError(f"the inventory {os.fspath(inventory)} cannot be loaded: {cause!r}") from None
    chosen = list(known) if inventory is None or not hosts else _pick(known, hosts)
    if not chosen:
        raise InputError('the inventory has no hosts. Add a list such as boards = ["board1.example"]')
    return [HostConnection(host) for host in chosen]


def _address(text: str) -> tuple[str, dict[str, Any]]:
    match = _ADDRESS.fullmatch(text) if isinstance(text, str) and not text.startswith("@") else None
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise InputError(f"{text!r} is not a host. Write [user@]host[:port], with an IPv6 address in brackets")
    port = int(match["port"] or 0)
    data = {"ssh_hostname": match["host"] or match["v6"], "ssh_user": match["user"], "ssh_port": port}
    return text, {key: value for key, value in data.items() if value}


def _pick(known: Any, names: Sequence[str]) -> list[Any]:
    picked = {}
    for name in names:
        matches = [host for host in known if name == host.name or name in host.groups]
        if not matches:
            raise InputError(f"the inventory has no host or group {name!r}. Check the name")
        picked.update({host.name: host for host in matches})
    return list(picked.values())
