"""Judging what a board says about itself."""

from typing import Any

from . import _system_files
from ._application import Application
from ._errors import DeployError

_RGA, _DECODER = "/dev/rga", "/dev/mpp_service"


def nodes_of(application: Application) -> list[str]:
    """The devices that the application needs besides the NPU and the heaps, or is slower without."""
    vision = application.vision
    return [] if vision is None else [_RGA, *([_DECODER] if vision.decodes else []), *vision.cameras]


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def describe_board(facts: dict[str, Any], application: Application) -> list[str]:
    runtime = "shipped with the release" if application.manifest.library else facts["runtime"]
    lines = [
        f"{facts['soc']}, {facts['architecture']}, Python {facts['markers']['python_full_version']}",
        f"driver {facts['driver']}, runtime {runtime}, {megabytes(facts['free'])} free",
    ]
    if not facts["heaps"]:
        lines.append("no dma-heap can be opened, so sessions will use the runtime's memory (see device_group)")
    return lines + slow_paths(facts, may_open_devices=bool(application.manifest.device_group))


def slow_paths(facts: dict[str, Any], *, may_open_devices: bool) -> list[str]:
    lines = []
    for node, work in ((_RGA, "scale and convert frames"), (_DECODER, "decode video")):
        if facts["nodes"].get(node) == "absent":
            lines.append(f"there is no {node}, so the CPU will {work}")
        elif facts["nodes"].get(node) == "denied" and not may_open_devices:
            lines.append(f"{facts['user']} may not open {node}, so the CPU will {work} (see device_group)")
    return lines


def check(facts: dict[str, Any], application: Application, *, may_open_devices: bool) -> None:
    """Raise DeployError with everything that stands in the way, so that one visit to the board fixes it all."""
    problems = [*_platform(facts), *_models(facts, application), *_runtime(facts, application)]
    problems += [*_devices(facts, may_open_devices), *_cameras(facts, application, may_open_devices)]
    manifest = application.manifest
    if not facts["writable"]:
        problems.append(f"{facts['user']} cannot write to {facts['root']}: create it for that user, or change `path`")
    if manifest.service and not facts["systemd"]:
        problems.append("it does not run systemd: remove `service`, and start current/run another way")
    group = manifest.device_group
    if group and facts["rule"] not in (None, _system_files.rule(group), _system_files.first_rule(group)):
        problems.append(
            f"/{_system_files.RULE} already has other rules, which another application may need: "
            "use its group as `device_group`, or remove the file"
        )
    if problems:
        raise DeployError(f"preflight failed: {'; '.join(problems)}")


def _platform(facts: dict[str, Any]) -> list[str]:
    if facts["architecture"] not in ("aarch64", "armv7l"):
        return [f"its architecture is {facts['architecture']}, and librknnrt needs ARM: check the host's name"]
    if not facts["glibc"]:
        return ["its C library is not glibc, which librknnrt needs: use a system such as Debian"]
    if facts["markers"]["implementation_name"] != "cpython":
        return ["its Python is not CPython: name one that is in the manifest's `python`"]
    return []


def _models(facts: dict[str, Any], application: Application) -> list[str]:
    soc = facts["soc"]
    if not soc:
        return ["its device tree names no Rockchip SoC: check the host's name"]
    return [
        f"its SoC is {soc}, and the manifest has {name} only for {', '.join(builds)}: compile it for {soc} and list it"
        for name, builds in application.models.items()
        if application.model_for(name, soc) is None
    ]


def _runtime(facts: dict[str, Any], application: Application) -> list[str]:
    shipped = application.library_architecture
    if shipped and shipped != facts["architecture"]:
        return [f"the manifest's `library` is for {shipped}: give the build for {facts['architecture']}"]
    if not shipped and not facts["runtime"]:
        return ["it has no librknnrt.so: copy one into /usr/lib, or ship one with the manifest's `library`"]
    return []


def _devices(facts: dict[str, Any], may_open_devices: bool) -> list[str]:
    if facts["driver"] == "rknpu":
        return []
    if facts["driver"] == "rocket":
        return ["its NPU is under the mainline rocket driver, which librknnrt cannot use: boot a vendor kernel"]
    if not facts["denied"]:
        return ["it has no rknpu device: boot a kernel with Rockchip's rknpu driver and the NPU enabled"]
    if may_open_devices:
        return []
    return [f"{facts['user']} may not open {', '.join(facts['denied'])}: join its group, or set `device_group`"]


def _cameras(facts: dict[str, Any], application: Application, may_open_devices: bool) -> list[str]:
    problems = []
    for camera in application.vision.cameras if application.vision else ():
        if facts["nodes"][camera] == "absent":
            problems.append(f"it has no camera {camera}: plug it in, or name another")
        elif facts["nodes"][camera] == "denied" and not may_open_devices:
            problems.append(f"{facts['user']} may not open {camera}: join its group, or set `device_group`")
    return problems
