"""The RGA engine: Rockchip's 2D unit, driven through /dev/rga."""
