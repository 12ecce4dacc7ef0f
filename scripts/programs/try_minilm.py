"""MiniLM through `pad=`, against onnxruntime on sentences that are not padded."""

import shutil

import numpy as np
import onnxruntime
from common import compiled, verdict
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import rknnzero as rz

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FAILING_RULE = "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"  # toolkit 2.3.2 raises in it
SENTENCES = [
    "A cat sleeps.",
    "The camera sends thirty frames in each second to the board.",
    "Nobody had expected that the small computer on the shelf would read every number plate in the street by night.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()
graph = shutil.copy(hf_hub_download(REPOSITORY, "onnx/model.onnx"), "minilm.onnx")
model = compiled(graph, dynamic_input=[[[1, length]] * 3 for length in (16, 32)], disable_rules=[FAILING_RULE])
reference, errors, lengths = onnxruntime.InferenceSession(graph), [], []
with rz.Session(model) as session:
    for tokens in map(tokenizer.encode, SENTENCES):
        columns = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        feed = {name: np.array([column]) for name, column in columns.items()}
        (padded,), (expected,) = session.run(feed, pad=0), reference.run(None, feed)
        errors.append(np.abs(padded[:, : len(tokens.ids)] - expected).max())
        lengths.append(f"{len(tokens.ids)} to {padded.shape[1]}")
verdict(max(errors) < 0.01, f"tokens padded from {', '.join(lengths)}: every value within {max(errors):.4f}")
