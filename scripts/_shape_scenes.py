"""Drawn scenes of circles, squares and triangles, with their true boxes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

LABELS = ["circle", "square", "triangle"]
CORNERS = (48, 4, 3)
SUBPIXEL_BITS = 4


class Shape(NamedTuple):
    class_id: int
    centre: np.ndarray
    radius: float
    angle: float
    colour: np.ndarray

    def outline(self) -> np.ndarray:
        angles = self.angle + np.linspace(0, 2 * np.pi, CORNERS[self.class_id], endpoint=False)
        return self.centre + self.radius * np.stack((np.cos(angles), np.sin(angles)), 1)

    def box(self) -> np.ndarray:
        points = self.outline()
        return np.r_[points.min(0), points.max(0)]


def backdrop(rng: np.random.Generator, size: tuple[int, int], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Clouds of colour between these bounds, crossed by lines."""
    clouds = rng.uniform(low, high, (*rng.integers(2, 7, 2), 3)).clip(0, 255).astype(np.uint8)
    picture = cv2.resize(clouds, size, interpolation=cv2.INTER_CUBIC)
    for start, end in rng.integers(0, size, (rng.integers(7), 2, 2)).tolist():
        colour = rng.uniform(low - 30, high + 30).clip(0, 255).tolist()
        cv2.line(picture, start, end, colour, int(rng.integers(1, 4)), cv2.LINE_AA)
    return picture


def draw(picture: np.ndarray, shapes: list[Shape]) -> np.ndarray:
    """Returns a row of x1, y1, x2, y2 and class for each."""
    for shape in shapes:
        points = np.rint((shape.outline() - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)  # OpenCV counts from centres
        cv2.fillConvexPoly(picture, points, shape.colour.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)
    return np.reshape([[*shape.box(), shape.class_id] for shape in shapes], (-1, 5))


def scene(rng: np.random.Generator, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """An RGB picture as a model's input would hold it, and its boxes."""
    tone, spread = rng.uniform(0, 255, 3), rng.uniform(0, 45)
    picture, shapes = backdrop(rng, size, tone - spread, tone + spread), []
    bar = int(rng.integers(1, 24)) * (rng.random() < 0.3)
    for _ in range(rng.integers(1, size[0] * size[1] // 2000)):
        radius, colour = 12 * 3.2 ** rng.random(), rng.uniform(0, 255, 3)
        margin = np.array([0.7 * radius, 0.7 * radius + bar])
        centre = rng.uniform(margin, size - margin)
        is_apart = all(np.hypot(*(centre - other.centre)) > 0.9 * (radius + other.radius) for other in shapes)
        if is_apart and np.abs(colour - tone).max() > spread + 40:
            shapes.append(Shape(int(rng.integers(3)), centre, radius, rng.uniform(0, 2 * np.pi), colour))
    boxes = draw(picture, shapes)
    picture[:bar] = picture[size[1] - bar :] = 114
    picture = cv2.GaussianBlur(picture, (3, 3), rng.uniform(0.1, 0.9))
    noise = rng.integers(0, rng.integers(1, 16), picture.shape, np.uint8)
    return cv2.add(picture, noise), boxes


def clip(frames: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """640x360. Five shapes turn, grow and go round the middle."""
    still = backdrop(np.random.default_rng(5), (640, 360), np.array([20, 30, 50]), np.array([70, 90, 120]))
    colours = np.array([(250, 190, 60), (240, 100, 90), (240, 240, 235), (110, 200, 250), (200, 140, 240)])
    for frame in range(frames):
        shapes = []
        for number, colour in enumerate(colours):
            phase = 2 * np.pi * (number + frame / frames) / len(colours)
            centre = np.array([320 + 225 * np.cos(phase), 185 + 105 * np.sin(phase)])
            shapes.append(Shape(number % 3, centre, 46 + 10 * np.sin(phase), 3 * phase, colour))
        picture = still.copy()
        yield picture, draw(picture, shapes)
