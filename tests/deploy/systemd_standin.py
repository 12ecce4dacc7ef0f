"""`systemctl` and `journalctl` for an emulated board, as `systemd_standin.py FOLDER COMMAND ARGUMENTS...`.

It really runs one service and keeps its output, but never starts it again. FOLDER stands for the root, above /etc.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path


def read_state(folder):
    file = folder / "service.json"
    return json.loads(file.read_text()) if file.exists() else {"id": "", "started": 0, "pid": None, "code": 0}


def save_state(folder, state):
    (folder / "service.new").write_text(json.dumps(state))
    (folder / "service.new").replace(folder / "service.json")


def stop(folder):
    state = read_state(folder)
    if state["code"] is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(state["pid"], signal.SIGKILL)
        save_state(folder, {**state, "code": 0})


def restart(folder, unit):
    stop(folder)
    text = (folder / "etc/systemd/system" / unit).read_text()
    escaped = re.search(r'^ExecStart=/bin/sh "(.*)"$', text, re.MULTILINE)[1]
    launcher = re.sub(r"\\x(..)|%%|\$\$", lambda match: chr(int(match[1], 16)) if match[1] else match[0][0], escaped)
    state = {"id": uuid.uuid4().hex, "started": time.monotonic(), "code": None}
    if os.fork():
        while read_state(folder)["id"] != state["id"]:
            time.sleep(0.01)
        return
    os.setsid()
    for number in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    state["pid"] = os.getpid()
    save_state(folder, state)
    options = {"env": {"PATH": os.defpath, "PYTHONUNBUFFERED": "1"}, "text": True, "errors": "replace"}
    service = subprocess.Popen(["/bin/sh", launcher], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    with (folder / "journal").open("a") as journal:
        for line in service.stdout:
            entry = {"MESSAGE": line.rstrip("\n"), "id": state["id"], "__REALTIME_TIMESTAMP": time.time_ns() // 1000}
            print(json.dumps(entry), file=journal, flush=True)
    save_state(folder, {**state, "code": service.wait()})


def systemctl(folder, verb, *arguments):
    if verb == "restart":
        restart(folder, *arguments)
    elif verb == "show":
        state = read_state(folder)
        states = {None: ("active", "running"), 0: ("inactive", "dead")}
        active, sub = states.get(state["code"], ("activating", "auto-restart"))
        print(f"ActiveState={active}\nSubState={sub}\nInvocationID={state['id']}\nNRestarts=0")
        print(f"ActiveEnterTimestampMonotonic={int(state['started'] * 1e6)}")


def journalctl(folder, *arguments):
    options = dict(argument.partition("=")[::2] for argument in arguments)
    wanted = options.get("INVOCATION_ID")
    with (folder / "journal").open() as journal:

        def new_lines():
            return [line for line in journal.readlines() if not wanted or wanted in line]

        lines = new_lines()
        if options["--lines"] != "all":
            lines = lines[max(0, len(lines) - int(options["--lines"])) :]
        print(*lines, sep="", end="", flush=True)
        while "--follow" in options:
            time.sleep(0.1)
            print(*new_lines(), sep="", end="", flush=True)


if __name__ == "__main__":
    {"systemctl": systemctl, "journalctl": journalctl}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
