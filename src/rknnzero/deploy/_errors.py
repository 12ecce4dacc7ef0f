"""Deployment's exception."""

from .. import Error


class DeployError(Error):
    """A board could not be reached, did not pass a check, or could not finish a step."""
