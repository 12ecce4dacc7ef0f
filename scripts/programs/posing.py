"""Programs that ask whether they are on a Rockchip board are told so. On one, they need none of this."""

import builtins
import io


def pose_as_rk3588():
    real_open = builtins.open

    def opening(file, mode="r", *args, **kwargs):
        if str(file) != "/proc/device-tree/compatible":
            return real_open(file, mode, *args, **kwargs)
        text = "rockchip,rk3588-evb\0rockchip,rk3588\0"
        return io.BytesIO(text.encode()) if "b" in mode else io.StringIO(text)

    builtins.open = opening
