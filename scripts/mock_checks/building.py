"""Compile models for the checks, in the toolkit's environment: python -m mock_checks.building FOLDER NAME...

A name is one of modelling.surprises, or else the seed of a random graph. Each leaves NAME.onnx, NAME.rknn, NAME.npz
(inputs, and the outputs of the simulator and of onnxruntime) and NAME.build.json (what was asked for, and which
tensors a CPU layer has).
"""

import json
import os
import re
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import rknn.api  # noqa: F401  Ten seconds, so once, before the forks.
from modelling.compiling import as_fed, build, check, in_onnxruntime, layers, shape_sets, simulate
from modelling.random_graphs import random_model
from modelling.surprises import SURPRISES

SECONDS_FOR_A_MODEL = 120  # of CPU time


def build_with_valid_targets(m, stem):
    """`op_target` may name only operators that are left after the toolkit's rewriting."""
    while True:
        try:
            return build(m, stem, m.to_onnx())
        except ValueError as error:
            if not (found := re.search(r"Invalid key of '(\S+)' in 'op_target'", str(error))):
                raise
            del m.config["op_target"][found[1]]


def compile_with_references(m, stem):
    toolkit = build_with_valid_targets(m, stem)
    fed = as_fed(m, shape_sets(m)[0])
    arrays = {f"input_{k}": array for k, array in enumerate(fed)}
    try:
        check(toolkit.init_runtime(), "init_runtime")
        arrays.update({f"sim_{k}": array for k, array in enumerate(simulate(toolkit, fed))})
        if not m.load:  # A cut model has other tensors than its graph.
            exact = in_onnxruntime(m, m.to_onnx(), shape_sets(m)[0])
            arrays.update({f"ort_{k}": array for k, array in enumerate(exact)})
    finally:  # The real runtime may run what the simulator cannot.
        np.savez_compressed(f"{stem}.npz", **arrays)


def in_child(m, stem):
    """The compiler logs from native code, and crashes on some graphs. Returns its log."""
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w+", errors="replace") as log:
        if not (pid := os.fork()):
            try:
                os.chdir(scratch)
                tempfile.tempdir = scratch
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_MODEL)
                compile_with_references(m, stem)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        log.seek(0)
        return log.read()


def summary(m, log):
    packed = re.findall(r"^D RKNN: \[[^]]*\] \d+ +\w+ +(\S+) +\w+ +(?:NCHW|UNDEFINED) ", log, re.M)
    return {
        "inputs": [f"{i.kind} {i.shape}" + (" normalised" if i.mean else "") for i in m.inputs],
        "graph": " ".join(node.op_type for node in m.nodes),
        "options": {**m.config, **m.load, "do_quantization": m.int8, "rknn_batch_size": m.batch},
        "layers": [" ".join(row) for row in layers(log) if not row[0].endswith("putOperator")],
        "on_cpu": sorted(set(packed)),
    }


def main(folder, *names):
    for name in names:
        stem = Path(folder).resolve() / name
        m = SURPRISES[name]() if name in SURPRISES else random_model(name)
        log = in_child(m, stem)
        if name not in SURPRISES or not Path(f"{stem}.rknn").exists():
            Path(f"{stem}.log").write_text(log)
        Path(f"{stem}.build.json").write_text(json.dumps(summary(m, log)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
