"""The text of the systemd unit and the udev rule."""

import re

RULE = "etc/udev/rules.d/99-rknnzero.rules"


def _escaped(text: str, special: str) -> str:
    return re.sub(special, lambda match: "".join(f"\\x{byte:02x}" for byte in match.group().encode()), text)


def unit_name(application: str) -> str:
    return f"rknnzero-{_escaped(application, r'[^A-Za-z0-9_.-]')}.service"


def unit_path(application: str) -> str:
    return f"etc/systemd/system/{unit_name(application)}"


def _start_line(root: str) -> str:
    # systemd refuses quotes in a program's own path, and expands % and $ even inside quotes.
    launcher = _escaped(f"{root}/current/run", r"""[\x00-\x1f\x7f"'\\]""").replace("%", "%%").replace("$", "$$")
    return f'ExecStart=/bin/sh "{launcher}"'


def starts(unit_text: str, root: str) -> bool:
    """Whether a unit runs the application in this folder."""
    return _start_line(root) in unit_text.split("\n")


def unit(application: str, root: str, user_id: int) -> str:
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
{_start_line(root)}
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"""


def rule(group: str) -> str:
    # GROUP= would replace the group that another rule gave. RUN comes after every rule, and so sees who has the node.
    # systemd-tmpfiles sets the ACL because setfacl is often not installed.
    grant = (
        "if [ $$(stat -c %%g:%%a $devnode) = 0:600 ]; "
        f"then chgrp {group} $devnode && chmod 660 $devnode; "
        f"else echo a+ $devnode - - - - g:{group}:rw,m::rw | systemd-tmpfiles --create -; fi"
    )
    return f"""\
# Written by rknnzero deploy. A node that only root has goes to the group. Any other keeps its group, and gains an ACL.
ACTION=="remove", GOTO="rknnzero_end"
ENV{{DEVNAME}}=="", GOTO="rknnzero_end"
SUBSYSTEM=="drm", KERNEL=="card*|renderD*", DRIVERS=="RKNPU", GOTO="rknnzero_open"
KERNEL=="rknpu|rga|mpp_service", GOTO="rknnzero_open"
SUBSYSTEM=="dma_heap|video4linux|media", GOTO="rknnzero_open"
GOTO="rknnzero_end"

LABEL="rknnzero_open"
RUN+="/bin/sh -c '{grant}'"
LABEL="rknnzero_end"
"""


def first_rule(group: str) -> str:
    """What the first release installed. It took the heaps from their group, so a deploy replaces it."""
    return f"""\
# Written by rknnzero deploy.
SUBSYSTEM=="drm", KERNEL=="card*|renderD*", DRIVERS=="RKNPU", GROUP="{group}", MODE="0660"
SUBSYSTEM=="misc", KERNEL=="rknpu", GROUP="{group}", MODE="0660"
SUBSYSTEM=="dma_heap", GROUP="{group}", MODE="0660"
"""
