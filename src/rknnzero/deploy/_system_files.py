"""The text of the systemd unit and the udev rule."""

import re

RULE = "etc/udev/rules.d/99-rknnzero.rules"


def _escaped(text: str, special: str) -> str:
    return re.sub(special, lambda match: "".join(f"\\x{byte:02x}" for byte in match.group().encode()), text)


def unit_name(application: str) -> str:
    return f"rknnzero-{_escaped(application, r'[^A-Za-z0-9_.-]')}.service"


def unit_path(application: str) -> str:
    return f"etc/systemd/system/{unit_name(application)}"


def unit(application: str, root: str, user_id: int) -> str:
    # systemd refuses quotes in a program's own path, and expands % and $ even inside quotes.
    launcher = _escaped(f"{root}/current/run", r"""[\x00-\x1f\x7f"'\\]""").replace("%", "%%").replace("$", "$$")
    description = _escaped(application, r"[\x00-\x1f\x7f]").replace("%", "%%")
    return f"""\
# Written by rknnzero deploy. Put changes in a drop-in (systemctl edit), which it leaves alone.
[Unit]
Description=Application {description} (rknnzero)
After=network.target

[Service]
Type=exec
User={user_id}
Environment=PYTHONUNBUFFERED=1
ExecStart=/bin/sh "{launcher}"
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"""


def rule(group: str) -> str:
    return f"""\
# Written by rknnzero deploy.
SUBSYSTEM=="drm", KERNEL=="card*|renderD*", DRIVERS=="RKNPU", GROUP="{group}", MODE="0660"
SUBSYSTEM=="misc", KERNEL=="rknpu", GROUP="{group}", MODE="0660"
SUBSYSTEM=="dma_heap", GROUP="{group}", MODE="0660"
"""
