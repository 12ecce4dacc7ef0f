"""The time of `import rknnzero`."""

import statistics
import sys
import time

from probe import Target


def imports():
    start = time.process_time()
    import numpy  # noqa: F401

    middle = time.process_time()
    import rknnzero  # noqa: F401

    return {"share": (time.process_time() - middle) / (middle - start), "parses_c": "pycparser" in sys.modules}


def measure(machine):
    runs = [machine.probe(imports) for _ in range(8)][1:]  # the first compiles
    if any(run["parses_c"] for run in runs):
        sys.exit("Importing rknnzero parsed C declarations.")
    return {"share": statistics.median(run["share"] for run in runs)}


def targets(figures):
    return [Target("import rknnzero / import numpy", figures["share"], "<=", 0.3)]
