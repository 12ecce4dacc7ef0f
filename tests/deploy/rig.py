"""Projects to deploy, and a cheap board: the real board program, run natively over a made-up system tree."""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np

from rknnzero.deploy import Fleet, read_manifest
from rknnzero.deploy._board.wire import ANSWER

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests/models"
ODD = "a b'c\"d %h $(touch owned) `touch owned` $HOME \\é\n;x"

# In place of the NPU, which this machine lacks: a model that doubles its input.
DOUBLING_RKNNZERO = """
import os, types
class Error(Exception): pass
class Session:
    versions = types.SimpleNamespace(runtime="9.9.9 (test)")
    def __init__(self, model, backend, input_dtypes): assert backend == "rknn" and os.path.isfile(model)
    def __enter__(self): return self
    def __exit__(self, *_): pass
    def run(self, array):
        if os.environ.get("ABORT"): os.abort()
        return [array * float(os.environ.get("FACTOR", 2))]
"""

# Stands in for every system command, so that no test can reach the real one. It starts nothing: a release with a file
# named `crashes` is in a crash loop, the file `shown` overrides a service's properties, and `journal` is its log.
SYSTEM_COMMAND = """#!/bin/sh
system=${0%/bin/*}
echo "${0##*/} $*" >> "$system/commands"
case "${0##*/} $*" in
"systemctl show"*)
    printf '%s\\n' ActiveState=active SubState=running InvocationID=1d NRestarts=0 ActiveEnterTimestampMonotonic=0
    [ ! -e "$system/../application/current/app/crashes" ] || printf '%s\\n' ActiveState=activating SubState=auto-restart
    cat "$system/shown";;
journalctl*--follow*) exec tail -n +1 -f "$system/journal";;
journalctl*) cat "$system/journal";;
esac
"""


def make_wheel(folder, name, files=(), *, version="1.0", requires=(), tag="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {text}\n" for text in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
        **dict(files),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in contents.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


class Project:
    def __init__(self, folder, path):
        self.folder = folder
        self.file = folder / "rknnzero.toml"
        folder.mkdir()
        shutil.copy(MODELS / "cpu_only_2d_fp16.rknn", folder / "build.rknn")
        np.save(folder / "in.npy", np.float32([[1, 2, np.inf]]))
        np.save(folder / "out.npy", np.float32([[2, 4, np.inf]]))
        self.keys = {
            "version": 1,
            "name": "demo",
            "path": str(path),
            "files": ["app.py"],
            "command": ["python", "app.py"],
            "models": {"model.rknn": {"rk3588": "build.rknn"}},
            "samples": [{"inputs": ["in.npy"], "outputs": ["out.npy"], "tolerance": 0.01}],
        }
        self.write("print('one')")

    def write(self, program=None, **keys):
        if program:
            (self.folder / "app.py").write_text(program)
        self.keys.update(keys)
        lines = [f"{key} = {_toml(value)}\n" for key, value in self.keys.items() if value is not None]
        self.file.write_text("".join(lines))
        return read_manifest(self.file)


class LocalBoard:
    """A connection. `before[action]` runs ahead of that action, and `filter` may change what is sent."""

    def __init__(self, folder, name="local"):
        self.name, self.home, self.system = name, folder, folder / "system"
        self.root = folder / "application"
        self.facts = {"architecture": "aarch64", "glibc": "2.36", "user_id": 1000, "user": "pi"}
        self.environment, self.before, self.actions, self.sent = {}, {}, [], []
        self.filter = lambda action, lines: lines
        self.prefix, self.idle_seconds, self.process = "", 60, None
        self.put("proc/device-tree/compatible", "vendor,board\0rockchip,rk3588s\0")
        for path in ("dev/rknpu", "dev/dma_heap/system", "usr/lib/librknnrt.so", "run/systemd/system/x"):
            self.put(path, "")
        for path in ("commands", "shown", "journal"):
            self.put(path, "")
        for command in ("systemctl", "journalctl", "udevadm", "groupadd", "usermod"):
            self.put(f"bin/{command}", SYSTEM_COMMAND).chmod(0o755)
        (self.system / "bin/python3").symlink_to(os.path.realpath(sys.executable))

    def put(self, path, text):
        (self.system / path).parent.mkdir(parents=True, exist_ok=True)
        (self.system / path).write_text(text)
        return self.system / path

    def logs(self, *messages, pid=100):
        """Adds to the service's journal."""
        with (self.system / "journal").open("a") as journal:
            for message in messages:
                entry = {"MESSAGE": message, "_PID": str(pid), "__REALTIME_TIMESTAMP": "86401000000"}
                print(json.dumps(entry, ensure_ascii=False), file=journal)

    def shows(self, uptime=0, **properties):
        """Sets what systemd says about the service."""
        properties["ActiveEnterTimestampMonotonic"] = int((time.monotonic() - uptime) * 1e6)
        self.put("shown", "".join(f"{name}={value}\n" for name, value in properties.items()))

    def _confined(self, program):
        source = json.loads(program)
        changes = {
            'SYSTEM = Path("/")': f'SYSTEM = Path("{self.system}")',
            "LOCK_WAIT_SECONDS = 10.0": "LOCK_WAIT_SECONDS = 0.2",
            "IDLE_SECONDS = 60": f"IDLE_SECONDS = {self.idle_seconds}",
        }
        for old, new in changes.items():
            assert source.count(old) == 1
            source = source.replace(old, new)
        return json.dumps(source)

    def start(self, command):
        environment = {"HOME": str(self.home), "PATH": f"{self.system}/bin:{os.defpath}", **self.environment}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            f"{self.prefix}exec {command}", shell=True, text=True, env=environment, cwd=self.home, **pipes
        )

    def run(self, command, lines, *, sudo, timeout):
        program, request, *files = lines()
        request_fields = json.loads(request)
        action = request_fields["action"]
        self.actions.append((action, sudo))
        self.sent += [name for _, name in request_fields["arguments"].get("incoming", ())]
        self.before.pop(action, lambda: None)()
        text = "".join(f"{line}\n" for line in [self._confined(program), request, *self.filter(action, files)])
        output, errors = self.talk(action, command, text)
        if action == "survey" and ANSWER in output:
            output = ANSWER + json.dumps({**json.loads(output.partition(ANSWER)[2]), **self.facts})
        return output, errors

    def stream(self, command, lines, *, sudo):
        self.actions.append(("follow", sudo))
        with self.start(command) as self.process:
            self.process.stdin.write(f"{self._confined(lines[0])}\n{lines[1]}\n")
            self.process.stdin.close()
            yield from self.process.stdout

    def talk(self, action, command, text):
        self.process = self.start(command)
        return self.process.communicate(text)

    def reconnect(self):
        self.actions.append(("reconnect", False))

    def close(self):
        pass

    def says(self, *command, root=None, **environment):
        run = [(root or self.root) / "current/run", *command]
        environment = {**os.environ, **environment}
        return subprocess.run(run, capture_output=True, text=True, check=True, env=environment).stdout.strip()


def fleet_of(*boards, progress=lambda host, text: None):
    fleet = Fleet.__new__(Fleet)
    fleet._connections, fleet._progress = boards, progress
    fleet._map = lambda function, items, at_once: list(map(function, items))
    return fleet
