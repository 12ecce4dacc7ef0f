"""OpenSSH servers on loopback, with keys, known hosts and configuration of their own.

scripts/emulated-fleet uses them too, so this imports only the standard library.
"""

import getpass
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from deploy import systemd_standin

SSHD = "/usr/sbin/sshd"

# Moves /etc and /run for the program that a deploy sends, and refuses one in which it cannot.
CONFINED_PYTHON = """#!/bin/sh
sed '1{{/^""$/b; s|CONFIGURATION = SYSTEM|CONFIGURATION = Path(\\\\"{system}\\\\")|; t; Q}}' | {python} "$@"
"""
SUDO = '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done; exec "$@"\n'
# The real commands would change the users and devices of the machine that runs the emulator.
NO_DEVICES = '#!/bin/sh\necho "an emulated board has no groups or udev of its own: remove device_group" >&2; exit 1\n'


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return " ".join(path.with_suffix(".pub").read_text().split()[:2])


class Server:
    def __init__(self, folder, user_key):
        self.name, self.home, self.bin = f"{folder.name}.invalid", folder / "home", folder / "bin"
        self.system = folder / "system"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        (self.bin / "python3").symlink_to(Path(os.environ["RKNNZERO_TEST_BOARD"], "usr/bin/python3"))
        self.key = make_key(folder / "host_key")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(f"""
ListenAddress 127.0.0.1:{self.port}
HostKey {folder}/host_key
AuthorizedKeysFile {user_key}.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
DisableForwarding yes
SetEnv HOME={self.home} PATH={self.bin}:/usr/bin:/bin RKNNZERO_BACKEND=mock
""")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd's empty chroot, which only a booted system has
        log = folder / "log"
        self.process = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log])
        while self.process.poll() is None and not (log.exists() and "listening" in log.read_text()):
            time.sleep(0.02)
        assert self.process.poll() is None, log.read_text()

    def add_systemd(self):
        """Lets `service = true` work here, with a stand-in that runs the service on the emulated board."""
        (self.system / "run/systemd/system").mkdir(parents=True)
        (self.system / "journal").touch()
        standin = f"#!/bin/sh\nexec {sys.executable} -IS {systemd_standin.__file__} {self.system}"
        python = CONFINED_PYTHON.format(system=self.system, python=os.readlink(self.bin / "python3"))
        (self.bin / "python3").unlink()
        commands = {name: f'{standin} {name} "$@"\n' for name in ("systemctl", "journalctl")}
        commands.update(dict.fromkeys(("groupadd", "usermod", "udevadm"), NO_DEVICES))
        for name, text in {**commands, "python3": python, "sudo": SUDO}.items():
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)
        return self

    def sessions(self):
        """The processes that this server started for its connections."""
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


class Servers:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.all = folder, []
        self.config, self.known_hosts = folder / "config", folder / "known_hosts"
        make_key(folder / "user_key")

    def start(self):
        server = Server(self.folder / f"board{len(self.all) + 1}", self.folder / "user_key")
        self.all.append(server)
        self.known_hosts.write_text("".join(f"[127.0.0.1]:{each.port} {each.key}\n" for each in self.all))
        hosts = "".join(f"Host {each.name}\n  Port {each.port}\n" for each in self.all)
        self.config.write_text(f"""{hosts}Host *
  HostName 127.0.0.1
  User {getpass.getuser()}
  IdentityFile {self.folder}/user_key
  UserKnownHostsFile {self.known_hosts}
  StrictHostKeyChecking no
""")
        return server

    def stop(self):
        for server in self.all:
            systemd_standin.stop(server.system)
            server.process.terminate()
            server.process.wait()
