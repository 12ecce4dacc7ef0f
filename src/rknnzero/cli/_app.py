"""The list of commands.

Typer reads annotations at run time, so for Python 3.9's sake commands write `Optional[X]`, not `X | None`.
"""

from typing import Annotated

import typer

import rknnzero as rz

from . import _bench, _convert, _deploy, _detect, _doctor, _inspect, _profile, _record, _run, _selftest, _verify

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rknnzero {rz.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Check, run and measure .rknn models, on a Rockchip NPU or on its mock."""


# Help lists the commands in this order.
app.command()(_doctor.doctor)
app.command(cls=_convert.Command)(_convert.convert)
app.command()(_inspect.inspect)
app.command()(_detect.detect)
app.command()(_run.run)
app.command()(_bench.bench)
app.command()(_profile.profile)
app.command()(_verify.verify)
app.command()(_record.record)
app.command()(_selftest.selftest)
app.command()(_deploy.deploy)
app.command()(_deploy.status)
app.command()(_deploy.logs)
app.command()(_deploy.rollback)
