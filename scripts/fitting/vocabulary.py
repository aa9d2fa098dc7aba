"""Cut the base model's vocabulary to what English, Chinese and the examples need."""

import json
import re
from collections import Counter

from sentencepiece import SentencePieceProcessor
from transformers.utils import sentencepiece_model_pb2_new

from contextmode.memory.language.tagger_input import SPECIAL_PIECES
from contextmode.retrieval.tokens import _shipped_encoding

SIZE = 33_000
_CHINESE_PIECES = 14_000
_CHINESE = re.compile("[\u4e00-\u9fff]+")
_LATIN_OR_SIGN = re.compile("▁?[!-\u017f\u2010-\u2026\u3001-\u3011]?")


def pruned(tokenizer, texts):
    """A SentencePiece model, and for each of its pieces the base model's id."""
    described = json.loads(tokenizer.to_str())
    vocabulary = described["model"]["vocab"]
    by_score = sorted(range(4, len(vocabulary) - 1), key=lambda id: -vocabulary[id][1])
    signs = [id for id in by_score if _LATIN_OR_SIGN.fullmatch(vocabulary[id][0])]
    chinese = [id for id in by_score if _CHINESE.fullmatch(vocabulary[id][0])]
    used = Counter(id for each in tokenizer.encode_batch(texts) for id in each.ids)
    english = (id for each in tokenizer.encode_batch(_english_words()) for id in each.ids)
    wanted = [
        *signs,
        *(id for id, n in used.items() if n > 1),
        *chinese[:_CHINESE_PIECES],
        *english,
    ]
    kept = [id for id in dict.fromkeys(wanted) if id > 3][: SIZE - len(SPECIAL_PIECES)]

    proto = sentencepiece_model_pb2_new.ModelProto()
    for piece in SPECIAL_PIECES:
        proto.pieces.add(piece=piece, type="UNKNOWN" if piece == "<unk>" else "CONTROL")
    for id in kept:
        proto.pieces.add(piece=vocabulary[id][0], score=vocabulary[id][1])
    speakers = [tokenizer.token_to_id(word) for word in ("▁customer", "▁agent")]
    pieces = SentencePieceProcessor(model_proto=proto.SerializeToString())
    return pieces, [0, 1, 2, 3, *speakers, *kept]


def _english_words():
    """The commonest first, as tiktoken ranks them."""
    encoding = _shipped_encoding("cl100k_base")
    tokens = (encoding.decode_single_token_bytes(rank) for rank in range(100_000))
    return [token[1:].decode() for token in tokens if re.fullmatch(rb" [A-Za-z][a-z]+", token)]
