#!/usr/bin/env python3
"""Train the demo's detector of shapes, compile it for each SoC and draw its clip, into examples/shapes.

Runs on x86-64 with no board, in the environment that make_models.py describes, plus `pip install ".[video]"`.
It prints how many shapes are found in scenes that training never saw.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

import _shape_scenes as scenes
import av
import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from modelling.compiling import check
from torch import nn

import rknnzero as rz
from rknnzero import vision

OUT = Path(__file__).resolve().parent.parent / "examples" / "shapes"
MODELS = {"rk3588": "shapes.rknn", **{soc: f"shapes_{soc}.rknn" for soc in ("rk3562", "rk3566", "rk3576")}}
SIZE, STRIDE = (320, 192), 16
TRAINING_SIZE = (128, 128)  # the network is all convolutions, so it can learn on smaller pictures
LAYERS = ((12, 2), (24, 2), (32, 2), (48, 2), (48, 1), (48, 1))  # channels and stride
STEPS, BATCH = 4000, 16
HELD_OUT, CALIBRATION_SAMPLES = 100, 8
CLIP_FRAMES = 50


class Network(nn.Module):
    """YOLOv6's form of the split head, at one stride: the distances to a box's sides, and each class's probability."""

    def __init__(self) -> None:
        super().__init__()
        layers, before = [], 3
        for channels, stride in LAYERS:
            layers += [nn.Conv2d(before, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
            before = channels
        self.body = nn.Sequential(*layers)
        self.sides, self.classes = nn.Conv2d(before, 4, 1), nn.Conv2d(before, len(scenes.LABELS), 1)
        nn.init.constant_(self.sides.bias, 1.2)
        nn.init.constant_(self.classes.bias, -3.5)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.body(images)
        logits = self.classes(features)
        return self.sides(features), logits if self.training else logits.sigmoid()


def targets(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells near a box's centre are to give it, the more surely the nearer they are."""
    y, x = np.mgrid[: TRAINING_SIZE[1] // STRIDE, : TRAINING_SIZE[0] // STRIDE] + 0.5
    sides, classes = np.zeros((4, *x.shape), np.float32), np.zeros((len(scenes.LABELS), *x.shape), np.float32)
    for *box, class_id in boxes:
        left, top, right, bottom = np.divide(box, STRIDE)
        away = np.maximum(np.abs(x - (left + right) / 2), np.abs(y - (top + bottom) / 2))
        score = ((1 - away) / 0.4).clip(0, 1)
        own = score > classes.max(0)
        sides[:, own], classes[:, own] = np.stack((x - left, y - top, right - x, bottom - y))[:, own], 0
        classes[int(class_id), own] = score[own]
    return sides, classes


def normalised(pictures: np.ndarray) -> np.ndarray:
    return pictures.transpose(0, 3, 1, 2) / np.float32(255)


def train(rng: np.random.Generator) -> Network:
    network = Network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=STEPS, pct_start=0.1)
    for step in range(STEPS):
        pictures, boxes = zip(*(scenes.scene(rng, TRAINING_SIZE) for _ in range(BATCH)))
        true_sides, true_classes = (torch.from_numpy(np.stack(part)) for part in zip(*map(targets, boxes)))
        sides, logits = network(torch.from_numpy(normalised(np.stack(pictures))))
        owners = true_classes.amax(1, keepdim=True) > 0
        class_loss = nn.functional.binary_cross_entropy_with_logits(logits, true_classes, reduction="sum")
        loss = (class_loss + ((sides - true_sides).abs() * owners).sum()) / owners.sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.3f}", flush=True)
    return network.eval()


def export(network: Network) -> None:
    names = {"input_names": ["images"], "output_names": ["sides", "classes"]}
    torch.onnx.export(network, torch.zeros(1, 3, *SIZE[::-1]), "shapes.onnx", opset_version=13, dynamo=False, **names)
    graph = onnx.load("shapes.onnx")
    graph.ir_version = 8  # What the onnxruntime of older Pythons reads.
    onnx.save(graph, OUT / "shapes.onnx")


def compile_for(soc: str, pictures: np.ndarray) -> list[list[np.ndarray]]:
    """Write the SoC's model, and return the simulator's outputs for the pictures."""
    from rknn.api import RKNN

    rknn, notes = RKNN(), vision.custom_string("yolov8", labels=scenes.LABELS)
    check(
        rknn.config(target_platform=soc, mean_values=[[0] * 3], std_values=[[255] * 3], custom_string=notes), "config"
    )
    check(rknn.load_onnx("shapes.onnx"), "load_onnx")
    check(rknn.build(do_quantization=True, dataset="calibration.txt"), "build")
    check(rknn.export_rknn(str(OUT / MODELS[soc])), "export_rknn")
    check(rknn.init_runtime(), "init_runtime")
    outputs = [rknn.inference([picture[None].copy()], data_format=["nhwc"]) for picture in pictures]
    rknn.release()
    return outputs


def write_calibration_set(rng: np.random.Generator) -> None:
    (OUT / "calibration").mkdir(exist_ok=True)
    files = [OUT / "calibration" / f"{number}.jpg" for number in range(CALIBRATION_SAMPLES)]
    for file in files:
        write_jpeg(file, scenes.scene(rng, SIZE)[0])
    Path("calibration.txt").write_text("".join(f"{file}\n" for file in files))


def write_jpeg(path: Path, picture: np.ndarray) -> None:
    cv2.imwrite(str(path), picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])


def write_clip() -> None:
    pictures, boxes = zip(*scenes.clip(CLIP_FRAMES))
    with av.open(str(OUT / "clip.mp4"), "w") as file:
        stream = file.add_stream("libx264", rate=25, width=640, height=360, pix_fmt="yuv420p")
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(stream.encode())
    write_jpeg(OUT / "shapes.jpg", pictures[0])
    truth = [json.dumps(np.rint(frame).astype(int).tolist(), separators=(",", ":")) for frame in boxes]
    (OUT / "clip.json").write_text("[\n" + ",\n".join(truth) + "\n]\n")
    (OUT / "labels.txt").write_text("\n".join(scenes.LABELS) + "\n")


def score(outputs: list[list[np.ndarray]], truths: tuple[np.ndarray, ...]) -> str:
    """A shape is found if a box of its class overlaps it by more than half of their union."""
    head, overlaps, given = vision.Head(rz.describe(OUT / MODELS["rk3588"])), [], 0
    for arrays, truth in zip(outputs, truths):
        found = head.read(outputs=arrays)
        given += len(found)
        for box, class_id in zip(truth[:, :4].clip(0, SIZE * 2), truth[:, 4]):
            ours = found.xyxy[found.class_id == class_id]
            shared = (np.minimum(ours[:, 2:], box[2:]) - np.maximum(ours[:, :2], box[:2])).clip(0).prod(1)
            union = (ours[:, 2:] - ours[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - shared
            overlaps.append((shared / union).max(initial=0))
    hits = [overlap for overlap in overlaps if overlap > 0.5]
    return f"{len(hits)} of {len(overlaps)} shapes, mean IoU {np.mean(hits):.2f}, {given - len(hits)} other boxes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-training", action="store_true", help="keep shapes.onnx, and make the rest")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    training, calibration, held_out = map(np.random.default_rng, range(3))
    pictures, truths = zip(*(scenes.scene(held_out, SIZE) for _ in range(HELD_OUT)))
    OUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # The toolkit litters.
        if not options.no_training:
            export(train(training))
        write_clip()
        write_calibration_set(calibration)
        Path("shapes.onnx").write_bytes((OUT / "shapes.onnx").read_bytes())
        graph = onnxruntime.InferenceSession("shapes.onnx", providers=["CPUExecutionProvider"])
        outputs = {"float graph": [graph.run(None, {"images": normalised(picture[None])}) for picture in pictures]}
        outputs.update({f"int8, {soc} simulator": compile_for(soc, np.stack(pictures)) for soc in MODELS})
    for name, arrays in outputs.items():
        print(f"{name}: {score(arrays, truths)}")


if __name__ == "__main__":
    main()
