"""One model on every core."""

from __future__ import annotations

import functools
import itertools
import math
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

import numpy as np

from .._base.arrays import Array
from .._base.checks import whole_number
from .._base.guard import when_collected
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError
from .._formats.model_file import PathOrBytes
from .._named import Named
from .._runtime.cores import Cores
from .._session.options import Options
from .._tensors.feeding import by_position, conform
from .._tensors.padding import Pad, conform_padded, fill_values
from .cpus import Cpus, choose_cpus
from .dispatcher import Dispatcher, Work
from .opening import open_workers
from .request import Request, awaited
from .stats import PoolStats
from .worker import Worker

Outputs = Named[Array]
Result = TypeVar("Result")


class Pool:
    """Sessions of one model that share its weights, each on a thread of its own and pinned to a core.

    Args:
        model: As for `Session`, whose other options apply to every worker.
        workers: How many sessions. By default two for each core.
        queue_size: How many requests may wait for a worker. By default as many as there are workers.
        cores: The cores to spread the workers over. By default all; "auto" leaves each job's core to the driver.
        cpus: The numbers of the CPUs that the workers' threads run on, or "all". By default the fastest that the
            process may use.
    """

    @uninterrupted
    def __init__(
        self,
        model: PathOrBytes,
        *,
        workers: int | None = None,
        queue_size: int | None = None,
        cores: Cores = None,
        cpus: Cpus = None,
        **options: Any,
    ) -> None:
        count = None if workers is None else whole_number("workers", workers, 1, 256)
        waiting = None if queue_size is None else whole_number("queue_size", queue_size)
        chosen_cpus = choose_cpus(cpus)
        opened = open_workers(model, Options.of(options), count, cores)
        engine = opened[0].engine
        self._workers = len(opened)
        self._names, self._plans = engine.input_names, engine.input_plans
        self._backend_name = engine.backend_name
        # The size and type of an array that is likely to need no conversion, where the model takes one of one shape.
        plans = [plan for shapes in self._plans for plan in shapes]
        self._plain = (math.prod(plans[0].attr.dims), plans[0].storage.dtype) if len(plans) == 1 else None
        self._dispatcher = Dispatcher(opened, self._workers if waiting is None else waiting, chosen_cpus)
        try:
            when_collected(self, self._dispatcher.stop)
            self._dispatcher.start()
        except BaseException:
            self._dispatcher.close(cancel=True)
            for worker in opened:
                worker.close()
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

    @property
    def stats(self) -> PoolStats:
        """Counts of requests and their waiting and running times, in all and for each core."""
        return self._dispatcher.stats()

    def submit(
        self, *arrays: Any, layout: str | None = None, pad: Pad = None, timeout: float | None = None
    ) -> Future[Outputs]:
        """A future of `Session.run`'s result, or of its error. The arrays are copied before this returns.

        While the queue is full it waits, for at most `timeout` seconds: then it raises `QueueFullError`.
        """
        if timeout is not None:
            timeout = _seconds(timeout)
        self._dispatcher.check_room(timeout)
        return self._dispatcher.submit(self._running(arrays, layout, pad), timeout)

    def call(self, function: Callable[..., Result], /, *args: Any, timeout: float | None = None) -> Future[Result]:
        """A future of `function(session, *args)`, run on a worker, which can then work in its tensors with no copy.

        The session and its tensors serve this call alone, and raise `StateError` afterwards. Nothing in `args` is
        copied. Buffers that the function binds are unbound, and a tensor's `array` that it returns keeps its values.
        """
        work = _calling(function, args)
        if timeout is not None:
            timeout = _seconds(timeout)
        self._dispatcher.check_room(timeout)
        return self._dispatcher.submit(work, timeout)

    def map(self, *inputs: Iterable[Any], layout: str | None = None, pad: Pad = None) -> Iterator[Outputs]:
        """Results in order. Give one iterable per input, or one of dicts; they are read only as fast as they run."""
        if not inputs or not all(np.iterable(each) for each in inputs):
            raise InputError("map takes an iterable of arrays for each input")
        return self._map(_in_step(inputs), layout, pad)

    def run_async(
        self, *arrays: Any, layout: str | None = None, pad: Pad = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Outputs]:
        """`submit` for asyncio: await it. The arrays are copied at once; a full queue suspends only this task."""
        return self._await(self._running(arrays, layout, pad), None if timeout is None else _seconds(timeout))

    def call_async(
        self, function: Callable[..., Result], /, *args: Any, timeout: float | None = None
    ) -> Coroutine[Any, Any, Result]:
        """`call` for asyncio: await it. A full queue suspends only this task."""
        return self._await(_calling(function, args), None if timeout is None else _seconds(timeout))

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

    async def _await(self, work: Work, timeout: float | None) -> Any:
        import asyncio

        dispatcher, loop, timer = self._dispatcher, asyncio.get_running_loop(), None
        dispatcher.check_room(timeout)
        request = Request(dispatcher, work)
        try:
            if not dispatcher.enter(request) and timeout is not None:
                timer = loop.call_later(timeout, dispatcher.give_up, request)
            return await awaited(request, loop)
        finally:
            request.cancel()
            if timer:
                timer.cancel()

    def _running(self, arrays: tuple[Any, ...], layout: str | None, pad: Pad) -> Work:
        array = arrays[0] if len(arrays) == 1 and layout is None and pad is None else None
        if type(array) is np.ndarray and (array.size, array.dtype) == self._plain:
            copy = array.copy()
            return lambda worker: worker.run(copy)  # the worker checks the rest, and its error is the future's
        try:
            values = by_position(arrays, self._names)
            if pad is None:
                index, ready = conform(values, self._plans, layout)
            else:
                index, ready = conform_padded(values, self._plans, layout, fill_values(pad, self._names))
        except InputError as error:
            return functools.partial(_fail, error.with_traceback(None))
        copies = {position: np.array(array) for position, array in ready.items()}
        return lambda worker: worker.run_conformed(index, copies)

    def _map(self, requests: Iterator[tuple[Any, ...]], layout: str | None, pad: Pad) -> Iterator[Outputs]:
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
                pending.append(self.submit(*arrays, layout=layout, pad=pad))
            yield from _results(pending)
        finally:
            for future in pending:
                future.cancel()


def _seconds(timeout: Any) -> float:
    if not (isinstance(timeout, (int, float, np.integer, np.floating)) and timeout >= 0):
        raise InputError(f"timeout must be None or a number of seconds from 0 up, not {timeout!r}")
    return min(timeout, 2**31) if isinstance(timeout, int) else float(timeout)


def _calling(function: Callable[..., Any], args: tuple[Any, ...]) -> Work:
    if not callable(function):
        raise InputError(f"call takes a function of a session, not {function!r}")
    return lambda worker: worker.call(function, args)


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
