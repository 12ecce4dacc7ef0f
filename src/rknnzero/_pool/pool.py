"""One model on every core."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

import numpy as np

from .._base.arrays import Array
from .._base.checks import whole_number
from .._base.guard import when_collected
from .._base.interrupts import uninterrupted
from .._board.soc import core_count
from .._errors import InputError, QueueFullError, StateError
from .._formats.model_file import PathOrBytes
from .._named import Named
from .._runtime.cores import Cores, core_numbers
from .._session.engine import Engine
from .._session.loading import Loaded, load
from .._session.options import Options
from .._session.planning import check_options
from .._session.session import Session
from .._session.tensor import Tensor
from .._tensors.feeding import by_position, conform
from .dispatcher import Dispatcher, Request, Worker

Outputs = Named[Array]
Result = TypeVar("Result")
Work = Callable[[Worker], Any]

# A second context keeps a core busy while the first one's thread converts tensors.
_WORKERS_PER_CORE = 2


class Pool:
    """Sessions of one model that share its weights, each on a thread of its own and pinned to a core.

    Args:
        model: As for `Session`, whose other options apply to every worker.
        workers: How many sessions. By default two for each core.
        queue_size: How many requests may wait for a worker. By default as many as there are workers.
        cores: The cores to spread the workers over. By default all; "auto" leaves each job's core to the driver.
    """

    @uninterrupted
    def __init__(
        self,
        model: PathOrBytes,
        *,
        workers: int | None = None,
        queue_size: int | None = None,
        cores: Cores = None,
        **options: Any,
    ) -> None:
        count = None if workers is None else whole_number("workers", workers, 1, 256)
        waiting = None if queue_size is None else whole_number("queue_size", queue_size)
        engines = _open_engines(model, Options.of(options), count, cores)
        self._workers = len(engines)
        self._names, self._plans = engines[0].input_names, engines[0].input_plans
        self._backend_name = engines[0].backend_name
        self._dispatcher = Dispatcher(engines, self._workers if waiting is None else waiting)
        when_collected(self, self._dispatcher.abandon)
        try:
            self._dispatcher.start()
        except BaseException:
            self._dispatcher.close(cancel=True)
            for engine in engines:
                engine.close()
            raise

    @property
    def workers(self) -> int:
        return self._workers

    @property
    def backend_name(self) -> str:
        return self._backend_name

    @property
    def closed(self) -> bool:
        return self._dispatcher.closed

    def submit(self, *arrays: Any, layout: str | None = None, timeout: float | None = None) -> Future[Outputs]:
        """A future of `Session.run`'s result, or of its error. The arrays are copied before this returns.

        While the queue is full it waits, for at most `timeout` seconds: then it raises `QueueFullError`.
        """
        return self._enqueue(functools.partial(self._running, arrays, layout), timeout)

    def call(self, function: Callable[..., Result], /, *args: Any, timeout: float | None = None) -> Future[Result]:
        """A future of `function(session, *args)`, run on a worker, which can then work in its tensors with no copy.

        Nothing in `args` is copied. Buffers that the function binds are unbound afterwards, and views of the tensors
        in its result, also inside tuples, lists, dicts and dataclasses, are replaced by copies.
        """
        if not callable(function):
            raise InputError(f"call takes a function of a session, not {function!r}")
        return self._enqueue(lambda: functools.partial(_call, function, args), timeout)

    def map(self, *inputs: Iterable[Any], layout: str | None = None) -> Iterator[Outputs]:
        """Results in order. Give one iterable per input, or one of dicts; they are read only as fast as they run."""
        if not inputs or not all(np.iterable(each) for each in inputs):
            raise InputError("map takes an iterable of arrays for each input")
        return self._map(_in_step(inputs), layout)

    def run_async(
        self, *arrays: Any, layout: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Outputs]:
        """`submit` for asyncio: await it. The arrays are copied at once; a full queue suspends only this task."""
        _check_timeout(timeout)
        return self._run_async(self._running(arrays, layout), timeout)

    async def _run_async(self, work: Work, timeout: float | None) -> Outputs:
        import asyncio

        request = Request()
        with self._dispatcher.place(request) as admission:
            if admission:
                try:
                    await asyncio.wait_for(asyncio.wrap_future(admission), timeout)
                except asyncio.TimeoutError:
                    raise self._full() from None
            self._dispatcher.dispatch(request, work)
        outputs: Outputs = await asyncio.wrap_future(request.future)
        return outputs

    def close(self, *, cancel: bool = False) -> None:
        """Finish what was submitted and unload the model. `cancel=True`, like Ctrl-C, drops what has not started."""
        self._dispatcher.close(cancel=cancel)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.close(cancel=kind is not None)

    def __reduce__(self) -> Any:
        raise StateError("a Pool cannot be pickled or copied. Pass the model's path, and load it in each process")

    def __repr__(self) -> str:
        return f"<Pool of {self._workers} workers ({'closed' if self.closed else self._backend_name})>"

    def _enqueue(self, prepare: Callable[[], Work], timeout: float | None) -> Future[Any]:
        _check_timeout(timeout)
        request = Request()
        with self._dispatcher.place(request) as admission:
            if admission:
                try:  # a worker that waited here could be waiting for itself
                    wait = 0 if self._dispatcher.on_worker() else timeout
                    admission.result(None if wait is None else min(wait, threading.TIMEOUT_MAX))
                except futures.TimeoutError:
                    raise self._full() from None
            self._dispatcher.dispatch(request, prepare())
        return request.future

    def _running(self, arrays: tuple[Any, ...], layout: str | None) -> Work:
        try:
            index, ready = conform(by_position(arrays, self._names), self._plans, layout)
        except InputError as error:
            return functools.partial(_fail, error.with_traceback(None))
        copies = {position: np.array(array) for position, array in ready.items()}
        return lambda worker: worker.engine.run_arrays(index, copies)

    def _map(self, requests: Iterator[tuple[Any, ...]], layout: str | None) -> Iterator[Outputs]:
        pending: deque[Future[Outputs]] = deque()
        try:
            while True:
                while pending and (pending[0].done() or len(pending) >= self._dispatcher.capacity):
                    yield pending.popleft().result()
                try:
                    arrays = next(requests, None)
                except Exception:  # the frames that were read before the iterable failed still get their results
                    yield from _results(pending)
                    raise
                if arrays is None:
                    break
                pending.append(self.submit(*arrays, layout=layout))
            yield from _results(pending)
        finally:
            for future in pending:
                future.cancel()

    def _full(self) -> QueueFullError:
        return QueueFullError(
            f"the pool already has {self._dispatcher.capacity} requests. Drop this one, or raise timeout or queue_size"
        )


def _open_engines(model: PathOrBytes, options: Options, count: int | None, cores: Cores) -> list[Engine]:
    def check(loaded: Loaded) -> None:
        _cores_to_use(cores, core_count(loaded.soc))
        check_options(loaded)

    contexts = [first := load(model, options, check=check)]
    engines = []
    try:
        # A batch model spreads its samples over the cores by itself, so its workers are not pinned.
        batch = first.description.batch_size > 1
        available = core_count(first.soc)
        places = _cores_to_use("auto" if batch and cores is None else cores, available)
        count = count or _WORKERS_PER_CORE * (1 if batch else available if places == [None] else len(places))
        while len(contexts) < count:  # before any bind, which a duplicate would inherit
            # Duplicating a batch model crashes the runtime, and a dynamic model cannot be duplicated.
            contexts.append(load(model, options) if batch or first.description.dynamic else first.duplicate())
        for loaded, core in zip(contexts, itertools.cycle(places)):
            pinned = loaded._replace(options=loaded.options._replace(cores=core))
            engines.append(Engine(pinned, shares_scratch=False))
    except BaseException:
        for engine in engines:
            engine.close()
        for loaded in contexts:
            loaded.context.release()
        raise
    return engines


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


def _check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, (int, float, np.number)) and timeout >= 0):
        raise InputError(f"timeout must be None or a number of seconds from 0 up, not {timeout!r}")


def _in_step(inputs: tuple[Iterable[Any], ...]) -> Iterator[tuple[Any, ...]]:
    ended = object()
    for arrays in itertools.zip_longest(*inputs, fillvalue=ended):
        if any(array is ended for array in arrays):
            raise InputError("the iterables given to map differ in length")
        yield arrays


def _results(pending: deque[Future[Result]]) -> Iterator[Result]:
    while pending:
        yield pending.popleft().result()


def _fail(error: InputError, worker: Worker) -> None:
    raise error


def _call(function: Callable[..., Any], args: tuple[Any, ...], worker: Worker) -> Any:
    engine, session = worker.engine, worker.session
    engine.reset()  # nothing of the last request may show
    try:
        result = function(session, *args)
        return _detached(result, [slot.own_buffer.view() for slot in engine.inputs + engine.outputs if slot.own_buffer])
    finally:
        for tensor in (*session.inputs, *session.outputs):
            tensor.unbind()


def _detached(result: Any, memories: list[Array]) -> Any:
    """The next request overwrites the tensors, so no view of them may leave the worker."""
    if isinstance(result, np.ndarray):
        return result.copy() if any(np.may_share_memory(result, memory) for memory in memories) else result
    if isinstance(result, (Tensor, Session)):
        raise InputError("the next request overwrites a worker's tensors, so return their numpy() or above() instead")
    if isinstance(result, memoryview):
        array = np.asarray(result)
        return result if (copied := _detached(array, memories)) is array else copied.data
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        for field in dataclasses.fields(result):
            if (copied := _detached(value := getattr(result, field.name, None), memories)) is not value:
                object.__setattr__(result, field.name, copied)
    if isinstance(result, (tuple, list, dict)):
        before = list(result.values() if isinstance(result, dict) else result)
        after = [_detached(item, memories) for item in before]
        if any(new is not old for new, old in zip(after, before)):
            if isinstance(result, dict):
                return dict(zip(result, after))
            return getattr(result, "_make", list if isinstance(result, list) else tuple)(after)
    return result
