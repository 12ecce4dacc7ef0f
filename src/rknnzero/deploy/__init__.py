"""Putting an application on boards over SSH. Only making a `Fleet`, or importing `operations`, needs pyinfra."""

from ._errors import DeployError
from ._fleet import Fleet
from ._manifest import Manifest, Sample, read_manifest
from ._outcome import Outcome, Status

__all__ = ["DeployError", "Fleet", "Manifest", "Outcome", "Status", "read_manifest"]

for _item in (DeployError, Fleet, Manifest, Outcome, Sample, Status, read_manifest):
    _item.__module__ = __name__  # so that pickles name no private module
