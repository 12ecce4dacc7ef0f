"""Runs the parts of the benchmark. scripts/benchmark starts it in an environment that has what it needs."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import pkgutil
import platform
import sys
from pathlib import Path

import report
from machine import Machine
from probe import HERE, WORK

FORMAT = 2
PARTS = [module.name for module in pkgutil.iter_modules([str(HERE / "parts")])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark")
    parser.add_argument("--board", type=Path, help="an emulated board's folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="measure these again, and keep the others' figures")
    parser.add_argument("--rounds", type=int, default=21, help="turns that each contender gets")
    parser.add_argument(
        "--out", type=Path, default=WORK, help="the folder for the figures. docs also renews the manual's"
    )
    options = parser.parse_args()
    for folder in (WORK, options.out):
        folder.mkdir(parents=True, exist_ok=True)
    machine, file = Machine(options.board, options.rounds), options.out / "benchmark.json"
    host = f"{platform.machine()}, {os.cpu_count()} cores"
    results = {"format": FORMAT, "emulated": machine.board is not None, "host": host}
    if options.only and file.exists() and results.items() <= (earlier := json.loads(file.read_text())).items():
        results = earlier
    for name in options.only or PARTS:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        results[name] = importlib.import_module(f"parts.{name}").measure(machine)
        file.write_text(json.dumps(results, indent=1) + "\n")
    tables = report.tables({name: results[name] for name in PARTS if name in results})
    if "frames" in results:
        report.chart(results, options.out / "benchmark.svg")
    if (page := options.out / "performance.md").exists():
        page.write_text(report.with_tables(page.read_text("utf-8"), tables), "utf-8")
    print(*tables.values(), f"The figures are in {file}", sep="\n\n")


if __name__ == "__main__":
    main()
