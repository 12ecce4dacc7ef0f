"""The command itself, run against `servers`, and an application that uses the real runtime."""

import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from deploy import rig

DATA = np.load(rig.MODELS / "cpu_only_2d_fp16.npz")
APP = """
import json, sys, numpy as np, rknnzero as rz
with rz.Session("model.rknn") as session:
    print(json.dumps([{version}, session.backend_name, rz.__file__, session.run(np.load("in.npy"))[0].tolist()]))
"""


class Laptop:
    def __init__(self, project, servers, cache):
        self.servers = servers
        environment = {name: value for name, value in os.environ.items() if name != "SSH_AUTH_SOCK"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        environment.setdefault("XDG_CONFIG_HOME", str(Path.home() / ".config"))  # for pip's settings
        environment.update(HOME=str(servers.folder), XDG_CACHE_HOME=str(cache))  # away from the real ~/.ssh
        self.options = {"env": environment, "cwd": project.folder, **pipes}

    def start(self, *arguments):
        command = [sys.executable, "-m", "rknnzero", *arguments, "--ssh-config", self.servers.config]
        interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
        return subprocess.Popen(command, text=True, preexec_fn=interruptible, **self.options)

    def finish(self, process, code):
        output, errors = process.communicate()
        assert process.returncode == code, output + errors
        assert "Traceback" not in errors, errors
        return output + errors if code == 2 else output

    def run(self, *arguments, code=0):
        return self.finish(self.start(*arguments), code)

    def board(self, *arguments, code=0):
        (outcome,) = json.loads(self.run(*arguments, "--json", code=code))["boards"]
        return outcome

    def pyinfra(self, server, steps, **data):
        data = {"ssh_config_file": str(self.servers.config), "ssh_strict_host_key_checking": "yes", **data}
        (self.options["cwd"] / "hosts.py").write_text(f"boards = ([{server.name!r}], {data!r})")
        calls = "".join(f"operations.{step}('rknnzero.toml')\n" for step in steps)
        (self.options["cwd"] / "steps.py").write_text(f"from rknnzero.deploy import operations\n{calls}")
        command = [sys.executable, "-m", "pyinfra", "-y", "hosts.py", "steps.py"]
        return subprocess.run(command, text=True, **self.options)


def running_version(root):
    """Runs the live application on the board, and checks its numbers."""
    output = subprocess.run([root / "current/run"], stdout=subprocess.PIPE, check=True).stdout
    version, backend, package, numbers = json.loads(output.splitlines()[-1])
    assert backend == "rknn"
    assert package.startswith(f"{(root / 'current').resolve()}/env/")
    np.testing.assert_allclose(numbers, DATA["ort_0"], atol=1e-3)
    return version
