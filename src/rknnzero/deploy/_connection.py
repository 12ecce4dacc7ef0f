"""Commands on one pyinfra host."""

from collections.abc import Iterator, Sequence
from typing import Any, Callable

from paramiko import SSHException
from pyinfra.api import StringCommand
from pyinfra.api.exceptions import PyinfraError
from pyinfra.connectors.util import make_unix_command_for_host

from ._errors import DeployError

_KEEPALIVE_SECONDS = 15
_SILENCE_SECONDS = 60  # a stream's other end writes something each second
_FIXES = {
    "No host key": "Check its fingerprint and add it to known_hosts, for example by logging in once with ssh",
    "does not match": "If the board was reinstalled, remove its old key with ssh-keygen -R. Otherwise do not trust it",
    "Authentication": "Install your public key on the board with ssh-copy-id",
}
_FAILURES = (OSError, EOFError, ValueError, SSHException, PyinfraError)


class _Lines(list[str]):
    """pyinfra takes standard input only as a list. This one is made as it is sent, so models need not fit in memory."""

    def __init__(self, lines: Callable[[], Iterator[str]]) -> None:
        self._lines = lines

    def __iter__(self) -> Iterator[str]:
        return self._lines()

    def __bool__(self) -> bool:
        return True


class HostConnection:
    def __init__(self, host: Any) -> None:
        self._host = host
        self._started: set[tuple[str, bool]] = set()
        self.name: str = host.name

    def _client(self) -> Any:
        return getattr(self._host.connector, "client", None)

    def _connect(self) -> None:
        try:
            self._host.connect(show_errors=False, raise_exceptions=True)
        except _FAILURES as error:
            fix = next((fix for sign, fix in _FIXES.items() if sign in str(error)), "Check that ssh reaches it")
            raise DeployError(f"cannot connect: {error}. {fix}") from None
        if self._client():
            self._client().get_transport().set_keepalive(_KEEPALIVE_SECONDS)

    def _options(self, sudo: bool) -> dict[str, Any]:
        return {"_sudo": True, "_sudo_password": self._host.data.get("_sudo_password")} if sudo else {}

    def run(self, command: str, lines: Callable[[], Iterator[str]], *, sudo: bool, timeout: float) -> tuple[str, str]:
        if not self._host.connected:
            self._connect()
        options = self._options(sudo)
        try:
            if (command, sudo) not in self._started:
                # A missing Python or a refused sudo closes its input, which would pass for a dropped connection.
                # Given an empty program, it gets to say what is wrong, and pyinfra to ask for a password.
                started, output = self._host.run_shell_command(
                    StringCommand(f"echo '\"\"' | {command}"), _timeout=int(timeout), **options
                )
                if not started:
                    return output.stdout, output.stderr
                self._started.add((command, sudo))
            _, output = self._host.run_shell_command(
                StringCommand(command), _stdin=_Lines(lines), _timeout=int(timeout), **options
            )
        except TimeoutError:
            raise DeployError(f"the board did not answer within {timeout:g} s. Check it, and try again") from None
        except _FAILURES as error:
            if sudo and isinstance(error, EOFError) and (command, sudo) not in self._started:
                raise DeployError(
                    "sudo wants a password. Use a terminal, or `_sudo_password` in an inventory"
                ) from None
            raise DeployError(f"the connection dropped ({str(error) or type(error).__name__}). Try again") from None
        return output.stdout, output.stderr

    def stream(self, command: str, lines: Sequence[str], *, sudo: bool) -> Iterator[str]:
        # pyinfra hands over a command's output only when it has ended, so this uses its SSH client.
        if not self._client():
            raise DeployError("a log can be followed only over SSH. Leave out --follow")
        try:
            wrapped = make_unix_command_for_host(
                self._host.state, self._host, StringCommand(command), **self._options(sudo)
            )
            with self._client().get_transport().open_session() as channel:
                channel.settimeout(_SILENCE_SECONDS)
                channel.exec_command(wrapped.get_raw_value())
                channel.sendall("".join(f"{line}\n" for line in lines).encode())
                channel.shutdown_write()
                for line in channel.makefile("rb"):
                    yield line.decode(errors="replace")
        except _FAILURES as error:
            raise DeployError(f"the connection dropped ({str(error) or type(error).__name__}). Try again") from None

    def reconnect(self) -> None:
        self.close()
        self._connect()

    def close(self) -> None:
        if self._host.connected:
            self._host.disconnect()
        if self._client():
            self._client().close()
