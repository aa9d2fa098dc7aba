"""Have a BERT-like model's attention export as one operator, in place of some twenty.

onnxruntime's own optimiser looks for the graphs of older releases of transformers.
"""

from typing import Any

import torch
from transformers.models.bert.modeling_bert import BertSelfAttention
from transformers.models.roberta.modeling_roberta import RobertaSelfAttention
from transformers.models.xlm_roberta.modeling_xlm_roberta import XLMRobertaSelfAttention

_Plain = BertSelfAttention | RobertaSelfAttention | XLMRobertaSelfAttention


def fuse_attention(model: torch.nn.Module) -> None:
    """Afterwards the model is good only for exporting."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, _Plain) and not child.is_causal:
                setattr(parent, name, _Attention(child))


class _Attention(torch.nn.Module):
    def __init__(self, plain: _Plain) -> None:
        super().__init__()
        parts = plain.query, plain.key, plain.value
        self.weight = torch.nn.Parameter(torch.cat([part.weight for part in parts]).T.contiguous())
        self.bias = torch.nn.Parameter(torch.cat([part.bias for part in parts]))
        self.heads = plain.num_attention_heads

    def forward(self, states: torch.Tensor, **_: object) -> tuple[torch.Tensor, None]:
        return _Operator.apply(states, self.weight, self.bias, self.heads), None  # type: ignore[no-untyped-call]


class _Operator(torch.autograd.Function):
    @staticmethod
    def forward(_context: object, states: torch.Tensor, *_: object) -> torch.Tensor:
        return states.clone()  # the exporter takes only the shape from this

    @staticmethod
    def symbolic(graph: Any, states: Any, weight: Any, bias: Any, heads: int) -> Any:
        node = graph.op("com.microsoft::Attention", states, weight, bias, num_heads_i=heads)
        return node.setType(states.type())
