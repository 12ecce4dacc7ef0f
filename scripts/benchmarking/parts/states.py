"""A streaming model with `state=`, against feeding its outputs back by hand."""

import numpy as np
from probe import ROOT, Target, interleaved

import rknnzero as rz

MODEL = ROOT / "tests" / "cases" / "thirty_five_states.rknn"


def streams(model, rounds):
    first, *states = rz.describe(model).inputs
    pairs = {tensor.name: f"new_{tensor.name}" for tensor in states}
    carrying, plain = rz.Session(model, backend="rknn", state=pairs), rz.Session(model, backend="rknn")
    feed = {tensor.name: np.zeros(tensor.shape, tensor.source_dtype) for tensor in (first, *states)}

    def by_hand():
        results = plain.run(feed, layout="NCHW")
        feed.update((name, results[source]) for name, source in pairs.items())

    works = {"state=": lambda: carrying.run(feed[first.name]), "by hand": by_hand}
    interleaved(works, 2, 1)
    return interleaved(works, 10, int(rounds))


def measure(machine):
    return machine.probe(streams, MODEL, str(machine.rounds))


def table(times):
    rows = [f"| {name} | {time:,.0f} |" for name, time in times.items()]
    return "\n".join(["| A run of thirty_five_states | µs |", "|---|--:|", *rows])


def targets(times):
    return [Target("state= / by hand, thirty_five_states", times["state="] / times["by hand"], "<=", 0.5)]
