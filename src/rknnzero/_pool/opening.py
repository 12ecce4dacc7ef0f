"""Loading one model for each of a pool's workers."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

from .._board.soc import core_count
from .._errors import Error, InputError
from .._formats.model_file import PathOrBytes, open_model
from .._runtime.cores import Cores, core_numbers, live_cores
from .._session.engine import Engine
from .._session.loading import Loaded, load
from .._session.options import Options
from .._session.planning import check_options
from .worker import Worker

# A second context keeps a core busy while the first one's thread converts tensors.
_WORKERS_PER_CORE = 2
_TRIES = 3


def open_workers(model: PathOrBytes, options: Options, count: int | None, cores: Cores) -> list[Worker]:
    """The runtime opens a path anew for each load, so all loads start again if the file changes meanwhile."""
    if options.state:
        raise InputError(
            "a pool takes no state, since any worker may get any stream's request. Give each stream a Session, "
            "with weights_from to share the weights"
        )
    if isinstance(cores, Iterator):  # it is read more than once
        cores = list(cores)
    for _ in range(_TRIES):
        before = _version(model)
        try:
            workers = _open(model, options, count, cores)
        except Error:
            if _version(model) == before:
                raise
            continue
        if _version(model) == before:
            return workers
        for worker in workers:
            worker.close()
    with open_model(model, 0, None) as file:  # it keeps changing. A copy costs memory, but cannot change
        copy = file.read(0, file.size)
    return _open(copy, options, count, cores)


def _version(model: PathOrBytes) -> tuple[int, ...] | None:
    """The time of the last change of status also tells a file that was moved away and back."""
    if not isinstance(model, (str, os.PathLike)):
        return None
    try:
        statuses = os.stat(model), os.lstat(model)
    except (OSError, ValueError):
        return None
    return tuple(n for s in statuses for n in (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns))


def _open(model: PathOrBytes, options: Options, count: int | None, cores: Cores) -> list[Worker]:
    def check(loaded: Loaded) -> None:
        _cores_to_use(cores, _live_cores(loaded))
        check_options(loaded)

    contexts = [first := load(model, options, check=check)]
    engines: list[Engine] = []
    try:
        # A batch model spreads its samples over the cores by itself, so its workers are not pinned.
        batch = first.description.batch_size > 1
        available = _live_cores(first)
        places = _cores_to_use("auto" if batch and cores is None else cores, available)
        if batch and available < core_count(first.soc):  # no mask keeps a second job off the cores that are not served
            count = count or 1
        count = count or _WORKERS_PER_CORE * (1 if batch else available if places == [None] else len(places))
        while len(contexts) < count:  # before any bind, which a duplicate would inherit
            contexts.append(first.duplicate() if _can_duplicate(first) else load(model, options))
        for loaded, core in zip(contexts, itertools.cycle(places)):
            pinned = loaded._replace(options=loaded.options._replace(cores=core))
            engines.append(Engine(pinned, shares_scratch=False))
        return [Worker(engine, core) for engine, core in zip(engines, itertools.cycle(places))]
    except BaseException:
        for engine in engines:
            engine.close()
        for loaded in contexts:
            loaded.context.release()
        raise


def _live_cores(loaded: Loaded) -> int:
    return live_cores(loaded.context.backend.kernel, core_count(loaded.soc))


def _can_duplicate(loaded: Loaded) -> bool:
    """Duplicating a batch model crashes the runtime, and it refuses a dynamic one.

    With custom operators, the original would give zeros from then on.
    """
    return loaded.description.batch_size == 1 and not loaded.description.dynamic and not loaded.operators


def _cores_to_use(cores: Cores, available: int) -> list[int | None]:
    if cores is None or (isinstance(cores, str) and cores == "all"):
        return list(range(available))
    if isinstance(cores, str):
        if cores != "auto":
            raise InputError(f"cores must be 'all', 'auto' or the cores' numbers, not {cores!r}")
        return [None]
    numbers = core_numbers(cores, available)
    if not numbers:
        raise InputError("cores is empty")
    return [0] if available == 1 else list(numbers)
