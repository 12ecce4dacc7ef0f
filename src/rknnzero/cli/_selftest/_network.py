"""The self-test's network: one convolution, whose right answer NumPy can work out.

scripts/make_selftest_models.py compiles it into models.zip, in the forms of `SHAPES`.
"""

import os
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

FAMILIES = {soc: rz.soc_family(soc) for soc in ("rk3588", "rk3582", "rk3583", "rk3566", "rk3568", "rk3576", "rk3562")}
# Height and width. No width is a multiple of 16, so input rows are padded; "odd" is no multiple of 4 either.
SHAPES = {"plain": [(6, 12)], "odd": [(6, 10)], "batch": [(6, 12)], "dynamic": [(4, 8), (6, 12)]}
SHAPES["picture"] = [(48, 96)]  # but for this one, which RGA3 must be able to write
SHAPES["cpu_batch"] = SHAPES["batch"]  # the runtime computes it on the CPU
SHAPES["stack"] = SHAPES["plain"]  # two pictures in one input
BATCH = 4
CHANNELS = 20  # more than one block of NC1HWC2, and not a whole number of them
WEIGHTS = np.sin(np.arange(CHANNELS * 27, dtype=np.float32) ** 2 % 101).reshape(CHANNELS, 3, 3, 3) / 3
TOLERANCE = 0.05  # of the range. Quantisation costs about 0.01, and a misplaced row or channel above 0.3


class WrongNumbersError(Exception):
    pass


def convolve(normalised: NDArray[Any]) -> NDArray[Any]:
    padded = np.pad(normalised, [(0, 0), (0, 0), (1, 1), (1, 1)])
    axes: Any = (2, 3)  # NumPy 2.0's stubs allow only one
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=axes)
    result: NDArray[Any] = np.einsum("nchwij,ocij->nohw", windows, WEIGHTS).astype(np.float32)
    return result


def error_of(output: NDArray[Any], image: NDArray[Any]) -> float:
    expected = convolve(image.transpose(0, 3, 1, 2) / 255)
    return float(np.abs(output - expected).max() / np.ptp(expected))


def check(output: NDArray[Any], image: NDArray[Any]) -> None:
    if not (error := error_of(output, image)) <= TOLERANCE:
        constant = ", and every value is the same" if np.ptp(output) == 0 else ""
        raise WrongNumbersError(f"off by {error:.0%} of the range{constant}")


class Bench:
    """The models for one SoC, and seeded pictures for them."""

    def __init__(self, soc: str, backend: str, folder: str) -> None:
        self.backend: Any = rz.mock.MockRuntime(FAMILIES[soc]) if backend == "mock" else backend
        self.random = np.random.default_rng(0)
        self._family, self._folder = FAMILIES[soc], folder

    def model(self, form: str = "plain") -> str:
        path = self._extract(form, self._family)
        if not isinstance(self.backend, str):
            # A convolution comes last, so the file's scale is the true one.
            scales = {tensor.name: {"scale": tensor.scale} for tensor in rz.describe(path).outputs if tensor.scale}
            self.backend.add_model(path, function=convolve, tensors=scales)
        return path

    def model_for_another_soc(self) -> str:
        return self._extract("plain", "rk3566" if self._family == "rk3588" else "rk3588")

    def _extract(self, form: str, family: str) -> str:
        with zipfile.ZipFile(os.path.join(os.path.dirname(__file__), "models.zip")) as models:
            return models.extract(f"{form}_{family}.rknn", self._folder)

    def session(self, form: str = "plain", **options: Any) -> rz.Session:
        return rz.Session(self.model(form), backend=self.backend, **{"copying": False, **options})

    def image(self, shape: tuple[int, ...] = (1, *SHAPES["plain"][0], 3)) -> NDArray[np.uint8]:
        # Less contrast than it was calibrated on, so that no output saturates.
        return self.random.integers(48, 208, shape, np.uint8)

    def check_runs(self, session: rz.Session, count: int = 10) -> None:
        """New pictures each time, so that a stale cache line shows."""
        for _ in range(count):
            image = self.image(session.inputs[0].shape)
            check(session.run(image)[0], image)
