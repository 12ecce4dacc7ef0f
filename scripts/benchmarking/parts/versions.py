"""What the figures were measured with."""

import sys
from importlib import metadata

from probe import MODELS

import rknnzero as rz


def versions(model):
    with rz.Session(model, backend="rknn") as session:
        found = {"python": sys.version.split()[0], **session.versions._asdict()}
    wanted = ("numpy", "rknn-toolkit-lite2", "ztu-somemodelruntime-ez-rknn-async")
    return found | {name: package.version for name in wanted for package in metadata.distributions(name=name)}


def measure(machine):
    return machine.probe(versions, MODELS / "classifier_i8.rknn")


def targets(figures):
    return []
