"""Makes the virtual machine of scripts/check-systemd look like a board.

The user `pi` logs in over SSH, is in no special group, and needs a password for sudo. `viewer` is in `video`.
"""

import os
import struct
import subprocess
import sys
from pathlib import Path

PASSWORD = "only in the guest"
VENDOR_RULES = 'KERNEL=="rknpu", MODE="0666"\nKERNEL=="rga", GROUP="video", MODE="0660"\n'
SETUP = f"""set -e
useradd --create-home pi; useradd --groups video viewer
echo 'pi:{PASSWORD}' | chpasswd --crypt-method SHA256
echo 'pi ALL=(ALL) ALL' > /etc/sudoers.d/pi
echo "127.0.0.1 localhost $(uname -n)" > /etc/hosts
mount -t tmpfs -o mode=755 firmware /sys/firmware
mkdir -p /sys/firmware/devicetree/base /run/sshd /check
printf 'rockchip,rk3588' > /sys/firmware/devicetree/base/compatible
touch /usr/lib/librknnrt.so
systemd-tmpfiles --create --prefix=/run/log/journal --prefix=/var/log/journal  # as at a boot: opens it to its group
udevadm control --reload; udevadm trigger --action=add -s video4linux -s cuse -s mem
udevadm settle
cd /check
for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
echo "127.0.0.1 $(cat host.pub)" > known_hosts
printf '%s\\n' 'User pi' 'IdentityFile /check/user' 'UserKnownHostsFile /check/known_hosts' > config
echo 'boards = (["127.0.0.1"], dict(_sudo_password="{PASSWORD}"))' > inventory.py
/usr/sbin/sshd -f /dev/null -h /check/host -o AuthorizedKeysFile=/check/user.pub -o StrictModes=no -o UsePAM=no
"""

_CUSE_INIT, _OPEN, _ENOSYS = 4096, 14, 38


def add_device(name):
    """A character device that can be opened and no more. The kernel announces it to udev like any other."""
    fd = os.open("/dev/cuse", os.O_RDWR)

    def serve_one():
        _, operation, unique = struct.unpack_from("IIQ", os.read(fd, 1 << 20))
        greeting = struct.pack("8I40x", 7, 31, 0, 0, 4096, 4096, 0, 0) + f"DEVNAME={name}\0".encode()
        body = {_CUSE_INIT: greeting, _OPEN: bytes(16)}.get(operation, b"")
        os.write(fd, struct.pack("IiQ", 16 + len(body), 0 if body else -_ENOSYS, unique) + body)

    serve_one()
    if not os.fork():
        while True:
            serve_one()
    os.close(fd)


def main():
    if "shared /shared 9p" not in Path("/proc/mounts").read_text():
        sys.exit("This changes users and devices, so it runs only under scripts/check-systemd.")
    Path("/etc/udev/rules.d/60-vendor.rules").write_text(VENDOR_RULES)
    for name in ("rknpu", "rga", "mpp_service"):
        add_device(name)
    subprocess.run(SETUP, shell=True, check=True)


if __name__ == "__main__":
    main()
