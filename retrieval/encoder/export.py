"""Export a sentence-transformers model to int8 ONNX.

Runs as a program, `python -m contextmode.retrieval.encoder.export MODEL FOLDER`, so that torch
and the float model never take up memory in the serving process.
"""

import logging
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from contextmode.retrieval.encoder.attention import fuse_attention
from contextmode.retrieval.encoder.onnx_model import GRAPH, WEIGHTS, OnnxModel, write_optimised
from contextmode.retrieval.encoder.spec import Vectors
from contextmode.retrieval.encoder.tokenizer import save_tokenizer
from contextmode.retrieval.encoder.torch_model import TorchModel

PROBES = ("My order arrived broken, and I would like a refund.", "我下周二搬到杭州。", "ok")
# A sound int8 export agrees with its original at about 0.99, a saturated one at about 0.96.
MIN_COSINE = 0.97


class _SentenceEmbedding(torch.nn.Module):
    """The whole model, pooling and dense layers included, behind one tensor argument."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        embedding: torch.Tensor = self.model({"input_ids": input_ids})["sentence_embedding"]
        return embedding


def export(model: str, folder: Path) -> None:
    """Fill `folder`. A model that does not export faithfully is marked to be served by torch."""
    _say(f"loading {model}; the first use downloads it")
    original = TorchModel(model, device="cpu")
    spec, expected = original.spec, original.embed(PROBES)
    save_tokenizer(original.tokenizer, folder)
    try:
        _write_graph(original, folder)
        _check(OnnxModel(folder, spec), expected)
    except Exception as error:  # noqa: BLE001 - the exporters raise every kind of error
        _say(f"{model} does not export ({error}); sentence-transformers will serve it")
        for name in (GRAPH, WEIGHTS):
            (folder / name).unlink(missing_ok=True)
        spec = replace(spec, exported=False)
    spec.save(folder)
    _say("the encoder is ready and cached")


def _write_graph(original: TorchModel, folder: Path) -> None:
    _say("exporting to ONNX (step 1 of 2)")
    # One text a run needs no padding, and the graph is a tenth faster without a mask.
    example = torch.tensor([original.tokenizer.ids(PROBES[0])])
    fuse_attention(original.model)
    float_graph, int8_graph = folder / "float.onnx", folder / "plain.onnx"
    try:
        torch.onnx.export(
            _SentenceEmbedding(original.model).eval(),
            (example,),
            str(float_graph),
            input_names=["input_ids"],
            output_names=["embedding"],
            dynamic_axes={"input_ids": {1: "sequence"}},
            opset_version=17,
            dynamo=False,
        )
        _say("quantising to int8 (step 2 of 2)")
        # reduce_range avoids saturation on CPUs without VNNI; alone, it would cost accuracy.
        quantize_dynamic(
            float_graph,
            int8_graph,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
        write_optimised(int8_graph, folder)
    finally:
        float_graph.unlink(missing_ok=True)
        int8_graph.unlink(missing_ok=True)


def _check(exported: OnnxModel, expected: Vectors) -> None:
    worst = float((exported.embed(PROBES) * expected).sum(axis=1).min())
    if not worst >= MIN_COSINE:
        raise ValueError(f"its int8 vectors agree with the original at only {worst:.3f}")


def _say(message: str) -> None:
    print(f"contextmode: {message}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # advice from the exporters, of no use to our users
    try:
        export(sys.argv[1], Path(sys.argv[2]))
    except (OSError, ValueError) as failure:
        print(failure)
        sys.exit(1)
