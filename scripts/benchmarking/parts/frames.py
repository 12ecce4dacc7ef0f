"""One frame's CPU time, against C and the other bindings. `contender.py` has each one's code."""

from __future__ import annotations

import sys

import race
from contender import CONTENDERS
from probe import HERE, LARGE_MODELS, MODELS, ROOT, WORK, Target, ratio
from report import CHARTED

SPARSE = ("rknnzero invoke + above", "RKNNLite + threshold")
INT8_ONLY = ("C floor", "ez-rknn-async I/O binding")


def commands(machine) -> dict[str, tuple[list, dict]]:
    compiler = "aarch64-linux-gnu-gcc" if machine.board else "cc"
    machine.output([compiler, "-O2", "-Wall", "-I", ROOT / "cdefs", HERE / "floor.c", "-o", WORK / "floor", "-ldl"])
    floor = [*([machine.board / "run"] if machine.board else []), WORK / "floor", machine.library]
    found = {"C floor": (floor, machine.environment)}
    found |= {name: ([machine.python, HERE / "contender.py", name], machine.environment) for name in CONTENDERS}
    if machine.board and not machine.has_sync:
        (shim := WORK / "shim").mkdir(exist_ok=True)
        real = ["-Wl,--no-as-needed", machine.board / "usr/lib/librknnrt.so"]
        machine.output([compiler, "-shared", "-fPIC", HERE / "mem_sync.c", *real, "-o", shim / "librknnrt.so"])
        command, _ = found["ez-rknn-async I/O binding"]
        environment = {**machine.environment, "LD_LIBRARY_PATH": str(shim), "RKNNZERO_LIBRARY": machine.library}
        found["ez-rknn-async I/O binding"] = (command, environment)
    return found


def measure(machine) -> dict:
    contenders = commands(machine)
    absent = {name: why for name, how in contenders.items() if (why := race.why_not(name, *how, MODELS))}
    if ours := {name: why for name, why in absent.items() if name.startswith(("rknnzero", "C floor"))}:
        sys.exit(f"These must run, so nothing was timed: {ours}")
    contenders = {name: how for name, how in contenders.items() if name not in absent}
    lineups = {
        MODELS / "classifier_i8.rknn": [name for name in contenders if name not in SPARSE],
        MODELS / "detector_i8.rknn": list(contenders),
        MODELS / "detector_fp16.rknn": [name for name in contenders if name not in INT8_ONLY],
        LARGE_MODELS / "detector_x10_i8.rknn": ["rknnzero run", SPARSE[0]],
    }
    absent |= {model.stem: "docs/performance.md says how to build it" for model in lineups if not model.exists()}
    entries = {(model, name): contenders[name] for model, names in lineups.items() if model.exists() for name in names}
    frames = {}
    for (model, name), result in race.race(entries, machine.rounds).items():
        frames.setdefault(model.stem, {})[name] = result
    return {"rounds": machine.rounds, "models": frames, "not_measured": absent}


def table(figures: dict) -> str:
    frames = figures["models"]
    lines = [
        "| | " + " | ".join(f"{model}: µs | requests | bytes" for model in CHARTED) + " |",
        "|---" + "|--:" * 3 * len(CHARTED) + "|",
    ]
    for name in frames["detector_i8"]:
        cells = []
        for model in CHARTED:
            if result := frames[model].get(name):
                low, median, high = result["cpu_us"]
                counts = (result.get(key) for key in ("driver_requests", "bytes_allocated"))
                cells += [f"{median:,.0f} ±{(high - low) / 2:,.0f}", *("" if n is None else f"{n:,}" for n in counts)]
            else:
                cells += [""] * 3
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines + [f"\nNot measured: {name}: {why}" for name, why in figures["not_measured"].items()])


def targets(figures: dict) -> list[Target]:
    def value(model, name, key="cpu_us"):
        found = figures["models"].get(model, {}).get(name, {}).get(key)
        return found[1] if isinstance(found, list) else found

    def against(model, top, bottom, comparison, limit):
        what = f"{top} / {bottom}, {model}".replace("rknnzero ", "")
        return Target(what, ratio(value(model, top), value(model, bottom)), comparison, limit)

    rows = []
    for model, lead in (("classifier_i8", 5), ("detector_i8", 1.3)):
        rows += [
            against(model, "rknnzero invoke", "C floor", "<=", 2.5),
            against(model, "RKNNLite", "rknnzero run", ">=", lead),
            against(model, "ez-rknn-async run", "rknnzero run", ">=", 1),
        ]
    rows += [
        against("detector_i8", SPARSE[1], SPARSE[0], ">=", 5),
        against("detector_fp16", "RKNNLite", "rknnzero run", ">=", 1),
        against("detector_fp16", SPARSE[1], SPARSE[0], ">=", 1),
    ]
    for name in ("rknnzero run", SPARSE[0]):
        for key, what in (("cpu_us", "time"), ("bytes_allocated", "memory")):
            growth = ratio(value("detector_x10_i8", name, key), value("detector_i8", name, key))
            rows.append(Target(f"{what} at 10 times the outputs, {name.partition(' ')[2]}", growth, "<=", 10))
    return rows
