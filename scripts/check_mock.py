#!/usr/bin/env python3
"""Compare the mock with real runtimes, on random graphs or on any models. See docs/mock.md.

It exits with 1 if they disagree in silence. What it compiled and asked stays in the work folder, so a second run
only compares.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
from pathlib import Path

from mock_checks.comparing import SILENT, TO_LOOK_AT, ask_mock, failure, is_cpu_only, with_runtime, with_simulator

import rknnzero as rz

ROOT = Path(__file__).resolve().parent.parent
PATH = os.pathsep.join(str(ROOT / folder) for folder in ("src", "bindings", "scripts"))
# The emulated NPU computes nothing, so of other models it is enough to see which calls work.
OF_NPU_MODELS = "attributes+session+session, native inputs+session, copying"


def run_module(python, module, *arguments):
    command = [python, "-m", f"mock_checks.{module}", *map(str, arguments)]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": PATH})


def answers_file(work, name, version):
    return work / f"{name.replace('/', ' ')}.{version}.json"


def ask_boards(boards, work, questions):
    """`questions` has the models, by name, for each list of questions."""
    for version, python in boards:
        for which, models in questions.items():
            files = [file for name, model in models.items() for file in (model, answers_file(work, name, version))]
            run_module(python, "asking", which, *files)


def differences(boards, work, name, model):
    for version, _ in boards:
        answers = json.loads(answers_file(work, name, version).read_text())
        yield from ((version, difference) for difference in with_runtime(model, answers, version))
    yield from (("the toolkit", difference) for difference in with_simulator(model))


def report(args, models):
    verdicts = collections.defaultdict(set)
    for name, model in models.items():
        for source, (verdict, question, detail) in differences(args.board, args.work, name, model):
            verdicts[verdict].add(name)
            if verdict in TO_LOOK_AT or args.verbose:
                print(f"{verdict} | {name} | {source} | {question} | {detail}")
    print(f"{len(set(models).difference(*verdicts.values()))} of {len(models)} models agree in everything")
    for verdict, names in sorted(verdicts.items()):
        print(f"{len(names):4}  {verdict}")
    return SILENT in verdicts


def check_graphs(args):
    names = args.names or [f"{args.seed}-{k}" for k in range(args.count)]
    if missing := [name for name in names if not (args.work / f"{name}.build.json").exists()]:
        run_module(args.toolkit, "building", args.work, *missing)
    models = {name: model for name in names if (model := args.work / f"{name}.rknn").exists()}
    on_cpu = {name: model for name, model in models.items() if is_cpu_only(model)}
    others = {name: model for name, model in models.items() if name not in on_cpu}
    ask_boards(args.board, args.work, {"all": on_cpu, OF_NPU_MODELS: others})
    print(f"The toolkit compiled {len(models)} of {len(names)} graphs, {len(on_cpu)} of them for the CPU alone")
    return report(args, models)


def check_files(args):
    paths = [path for path in sorted(args.folder.rglob("*.rknn")) if not path.is_symlink()]
    models = {str(path.relative_to(args.folder)): path for path in paths}
    described = {}
    for name, model in models.items():
        try:
            rz.describe(model)
            described[name] = model
        except rz.ModelError as error:
            print(error)
    ask_boards(args.board, args.work, {"attributes+session": described})
    counts = collections.Counter(described=len(described))
    for name, model in described.items():
        refusal = failure(ask_mock("attributes", model)[0])
        loads = {"the mock": not refusal}
        for version, _ in args.board:
            answers = json.loads(answers_file(args.work, name, version).read_text())
            loads[version] = not failure(answers["attributes"])
            counts[f"run in a session on {version}"] += loads[version] and not failure(answers["session"])
        counts.update(f"load on {where}" for where in loads if loads[where])
        print(f"{name} loads on: {', '.join(filter(loads.get, loads)) or 'none'}. {refusal or ''}")
    print(f"Of {len(models)} files:", ", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
    return report(args, described)


def main():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--work", type=Path, required=True, help="the folder for models and answers")
    common.add_argument(
        "--board", nargs=2, action="append", default=[], metavar=("VERSION", "PYTHON"), help="an emulated board"
    )
    common.add_argument("--verbose", action="store_true", help="also list the differences that are not silent")
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    graphs = commands.add_parser("graphs", parents=[common], help="compile seeded random graphs")
    graphs.add_argument("names", nargs="*", help="only these: SEED-NUMBER, or a name in modelling/surprises.py")
    graphs.add_argument("--toolkit", required=True, help="a Python that has rknn-toolkit2")
    graphs.add_argument("--seed", default="1")
    graphs.add_argument("--count", type=int, default=100)
    graphs.set_defaults(check=check_graphs)
    files = commands.add_parser("files", parents=[common], help="take every .rknn file under a folder")
    files.add_argument("folder", type=Path)
    files.set_defaults(check=check_files)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    return args.check(args)


if __name__ == "__main__":
    sys.exit(main())
