"""The udev rule's own command, run on plain files. scripts/check-systemd tries the whole rule on a real udev."""

import grp
import os
import re
import shlex
import shutil
import struct
import subprocess

import pytest

from rknnzero.deploy import _system_files

pytestmark = pytest.mark.host

OWNING_GROUP, NAMED_GROUP, MASK, OTHERS = 0x04, 0x08, 0x10, 0x20


@pytest.fixture
def node(tmp_path):
    if os.geteuid() or not shutil.which("systemd-tmpfiles"):
        pytest.skip("needs root and systemd-tmpfiles")
    (tmp_path / "node").touch()
    return tmp_path / "node"


def apply_rule(node, group):
    (command,) = re.findall(r'^RUN\+="(.*)"$', _system_files.rule(group), re.MULTILINE)
    substitutions = {"$$": "$", "%%": "%", "$devnode": str(node)}
    command = re.sub(r"\$\$|%%|\$devnode", lambda match: substitutions[match[0]], command)
    subprocess.run(shlex.split(command), env={}, check=True)


def groups_with_access(node):
    """Each group's permission bits, and everybody else's under None."""
    status = node.stat()
    if "system.posix_acl_access" not in os.listxattr(node):
        return {status.st_gid: status.st_mode >> 3 & 7, None: status.st_mode & 7}
    entries = list(struct.iter_unpack("<HHI", os.getxattr(node, "system.posix_acl_access")[4:]))
    bits = {tag: permissions for tag, permissions, _ in entries}
    named = {number: permissions & bits[MASK] for tag, permissions, number in entries if tag == NAMED_GROUP}
    return {status.st_gid: bits[OWNING_GROUP] & bits[MASK], **named, None: bits[OTHERS]}


@pytest.mark.parametrize(("owner", "mode"), [("video", 0o660), ("video", 0o640), ("video", 0o666), ("root", 0o666)])
def test_a_group_that_has_a_device_keeps_it(node, owner, mode):
    os.chown(node, 0, grp.getgrnam(owner).gr_gid)
    node.chmod(mode)
    expected = {**groups_with_access(node), grp.getgrnam("users").gr_gid: 6}
    for _ in range(2):  # udev sets the mode again at each event
        node.chmod(mode)
        apply_rule(node, "users")
        assert groups_with_access(node) == expected


def test_a_device_that_only_root_has_goes_to_the_group(node):
    node.chmod(0o600)
    for _ in range(2):
        apply_rule(node, "users")
        assert groups_with_access(node) == {grp.getgrnam("users").gr_gid: 6, None: 0}


def test_the_rule_overrides_no_other_rule():
    assert not re.search(r"(GROUP|MODE|OWNER|RUN):?=", _system_files.rule("npu"))
