"""Putting an application on boards over SSH. Only making a `Fleet`, or importing `operations`, needs pyinfra."""

from ._errors import DeployError
from ._fleet import Fleet, Outcome
from ._manifest import Manifest, Sample, read_manifest

__all__ = ["DeployError", "Fleet", "Manifest", "Outcome", "read_manifest"]

for _item in (DeployError, Fleet, Manifest, Outcome, Sample, read_manifest):
    _item.__module__ = __name__  # so that pickles name no private module
