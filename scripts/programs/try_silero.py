"""Silero's voice detector through `state=`, against onnxruntime fed by hand."""

import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from common import compiled, installed, verdict

import rknnzero as rz

ORIGINAL = installed("silero_vad") / "data" / "silero_vad_16k_op15.onnx"
CONTEXT, CHUNK, RATE = 64, 512, np.array(16000)
SHAPES = {"input": (1, CONTEXT + CHUNK), "state": (2, 1, 128)}


def without_branches(path):
    """The toolkit takes no If. With the rate and the shapes fixed, onnxruntime folds them away."""
    model = onnx.load(ORIGINAL)
    for tensor in list(model.graph.input):
        if tensor.name in SHAPES:
            tensor.CopyFrom(
                onnx.helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, SHAPES[tensor.name])
            )
        else:
            model.graph.input.remove(tensor)
            model.graph.initializer.append(onnx.numpy_helper.from_array(RATE, tensor.name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = path
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return path


with wave.open(str(Path(sys.argv[1], "examples/wav2vec2/model/test.wav"))) as file:
    sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
chunks = [sound[np.newaxis, at : at + CONTEXT + CHUNK] for at in range(0, len(sound) - CONTEXT - CHUNK, CHUNK)]
reference, state, expected = onnxruntime.InferenceSession(ORIGINAL), np.zeros(SHAPES["state"], np.float32), []
for chunk in chunks:
    speech, state = reference.run(None, {"input": chunk, "state": state, "sr": RATE})
    expected.append(speech.item())
with rz.Session(compiled(without_branches("silero.onnx")), state={"state": "stateN"}) as session:
    found = [session.run(chunk)[0].item() for chunk in chunks]
    session.reset()
    again = [session.run(chunk)[0].item() for chunk in chunks]
error, speaking = np.abs(np.subtract(found, expected)).max(), sum(each > 0.5 for each in expected)
finding = f"{len(chunks)} chunks, {speaking} of them speech: probabilities within {error:.4f}"
verdict(error < 0.02 and found == again and 0 < speaking < len(chunks), finding)
