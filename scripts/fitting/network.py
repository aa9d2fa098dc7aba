"""The tagger in torch: a small encoder with a few linear heads, and its export."""

import tempfile
import zlib
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch.nn.functional import conv1d
from transformers import AutoModel

from contextmode.memory.language.labels import ENDINGS, KINDS, STANCES
from contextmode.memory.language.tagger_input import MAX_TOKENS
from contextmode.retrieval.encoder.attention import fuse_attention

BASE = "ibm-granite/granite-embedding-107m-multilingual"
_EMBEDDING_STEP = 0.4  # in standard deviations, which packs into 3.4 bits a number


class _Neighbours(torch.nn.Module):
    """A convolution, feature by feature, that starts out changing nothing."""

    def __init__(self, width):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(width, 1, 7))

    def forward(self, states):
        return states + conv1d(
            states.transpose(1, 2), self.weights, padding=3, groups=len(self.weights)
        ).transpose(1, 2)


class Network(torch.nn.Module):
    def __init__(self, base_ids):
        super().__init__()
        base = AutoModel.from_pretrained(BASE, dtype=torch.float32)
        table, width = base.embeddings, base.config.hidden_size
        # Words stay as they were, so that those which no example has keep their meaning.
        words = table.word_embeddings.weight.detach()[base_ids]
        self.register_buffer("mean_word", words.mean(0))
        words = words - self.mean_word
        self.register_buffer("steps", words.std(1, keepdim=True) * _EMBEDDING_STEP)
        self.register_buffer("words", (words / self.steps).round().clamp(-127, 127).to(torch.int8))
        places = table.position_embeddings.weight[2 : 2 + MAX_TOKENS]
        self.register_buffer("places", (places + table.token_type_embeddings.weight[0]).detach())
        self.in_turn = torch.nn.Parameter(torch.zeros(width))
        self.norm, self.layers = table.LayerNorm, base.encoder.layer
        self.dropout = torch.nn.Dropout(0.1)
        for layer in self.layers:  # it is slow on a CPU, and the other dropouts are enough
            layer.attention.self.dropout.p = 0
        # The base model sums a text up, and binds a value only loosely to the words beside it.
        self.near = torch.nn.ModuleList(_Neighbours(width) for _ in self.layers)
        self.kind = torch.nn.Linear(width, 1 + len(KINDS))
        self.stance = torch.nn.Linear(width, len(STANCES))
        self.flags = torch.nn.Linear(width, 2)  # a value begins here; this was pasted
        self.whole = torch.nn.Linear(2 * width, len(ENDINGS) + 1)  # and whether it is foreign

    def forward(self, ids, in_turn, attended=None):
        own, unpadded = in_turn[..., None], 1 if attended is None else attended[:, 0].mT
        words = self.words[ids].float() * self.steps[ids] + self.mean_word
        states = self.dropout(self.norm(words + self.places[: ids.shape[1]] + own * self.in_turn))
        for near, layer in zip(self.near, self.layers, strict=True):
            states = layer(near(states * unpadded), attended)
        states = self.dropout(states)
        pooled = torch.cat([states[:, 0], (states * own).sum(1) / own.sum(1)], -1)
        return self.kind(states), self.stance(states), self.flags(states), self.whole(pooled)


class _Probabilities(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, ids, in_turn):
        kind, stance, flags, whole = (each[0] for each in self.network(ids, in_turn))
        return kind.softmax(-1), stance.softmax(-1), flags.sigmoid(), whole.sigmoid()


def exported(network):
    """The int8 graph, gzipped. The network is good for nothing else afterwards."""
    fuse_attention(network.eval())
    with tempfile.TemporaryDirectory() as folder:
        plain, int8 = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(
            _Probabilities(network).eval(),
            (torch.arange(9)[None], torch.ones(1, 9)),
            str(plain),
            input_names=["ids", "in_turn"],
            output_names=["kind", "stance", "flags", "whole"],
            dynamic_axes={"ids": {1: "tokens"}, "in_turn": {1: "tokens"}},
            opset_version=17,
            dynamo=False,
        )
        quantize_dynamic(
            plain,
            int8,
            op_types_to_quantize=["MatMul", "Attention"],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
        # Weights have no repeats to find, and looking for them makes the file larger.
        packer = zlib.compressobj(9, wbits=31, strategy=zlib.Z_HUFFMAN_ONLY)
        return packer.compress(int8.read_bytes()) + packer.flush()
