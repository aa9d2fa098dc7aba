"""The encoder's tokenizer, from `tokenizers` or, where it gives the same ids, from SentencePiece.

For the default model's 250,000 pieces, SentencePiece loads three times faster, in a sixth of the
memory.
"""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import tokenizers

_JSON, _SENTENCEPIECE = "tokenizer.json", "sentencepiece.model"
_PROBES = (
    "My order A-1042 arrived broken,  and I'd like €12.50 back!\n\n\tThanks ",
    " 我下周二搬到杭州。ＡＢＣ１２３ ﬁne 😀 Straße café \U000e0100\U00013000",
    "",
)


class Tokenizer(Protocol):
    def ids(self, text: str) -> list[int]:
        """As the model takes them, special tokens included."""

    def starts(self, text: str) -> list[int]:
        """Where each of the text's own tokens begins, in characters."""


class GeneralTokenizer:
    def __init__(self, tokenizer: "tokenizers.Tokenizer") -> None:
        self.tokenizer = tokenizer

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def starts(self, text: str) -> list[int]:
        # Only the batch call frees the GIL.
        (encoding,) = self.tokenizer.encode_batch([text], add_special_tokens=False)
        return [start for start, _ in encoding.offsets]


class _SentencePiece:
    def __init__(self, file: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._processor = SentencePieceProcessor(str(file))
        self._first, self._last = self._processor.bos_id(), self._processor.eos_id()

    def ids(self, text: str) -> list[int]:
        return [self._first, *self._processor.encode(text), self._last]

    def starts(self, text: str) -> list[int]:
        return [start for start, _ in self._processor.encode_as_offset_mapping(text)["offsets"]]


def load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / _SENTENCEPIECE).exists():
        return _SentencePiece(folder / _SENTENCEPIECE)
    import tokenizers

    return GeneralTokenizer(tokenizers.Tokenizer.from_file(str(folder / _JSON)))


def save_tokenizer(original: GeneralTokenizer, folder: Path) -> None:
    if converted := _as_sentencepiece(original.tokenizer.to_str()):
        (folder / _SENTENCEPIECE).write_bytes(converted)
        if all(load_tokenizer(folder).ids(text) == original.ids(text) for text in _PROBES):
            return
        (folder / _SENTENCEPIECE).unlink()
    original.tokenizer.save(str(folder / _JSON))


def _as_sentencepiece(described: str) -> bytes | None:
    # SentencePiece's own copy of this module refuses any but the newest protobuf.
    from transformers.utils import sentencepiece_model_pb2_new

    parts = json.loads(described)
    model, normalizer = parts["model"], parts["normalizer"] or {}
    plain = all(token["special"] for token in parts["added_tokens"]) and not model.get(
        "byte_fallback"
    )
    if (model["type"], normalizer.get("type"), plain) != ("Unigram", "Precompiled", True):
        return None
    proto = sentencepiece_model_pb2_new.ModelProto()  # type: ignore[attr-defined]
    kinds = {token["id"]: "CONTROL" for token in parts["added_tokens"]} | {
        model["unk_id"]: "UNKNOWN"
    }
    for id, (piece, score) in enumerate(model["vocab"]):
        proto.pieces.add(piece=piece, score=score, type=kinds.get(id, "NORMAL"))
    proto.normalizer_spec.precompiled_charsmap = base64.b64decode(
        normalizer["precompiled_charsmap"]
    )
    return bytes(proto.SerializeToString())
