"""Lay out a turn and what came before it as the tagger's input, alike in fitting and in use."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from contextmode.memory.language.labels import Said
from contextmode.memory.language.patterns import narrow

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

# The first ids of the tagger's vocabulary.
SPECIAL_PIECES = ("<s>", "<pad>", "</s>", "<unk>", "<user>", "<assistant>")
_START, PAD, _END, _, _USER, _ASSISTANT = range(len(SPECIAL_PIECES))

EARLIER_TURNS = 5
_WINDOW_TOKENS = 160
_CONTEXT_TOKENS = 60
_EARLIER_TOKENS = {True: 20, False: 40}  # of one turn: the user's, and the assistant's
# A turn of many words explains itself, and its context would be most of the cost of reading it.
_WORDY_TURN_WORDS, _WORDY_CONTEXT_TOKENS = 18, 16
_EARLIER_CHARS = 240
MAX_TOKENS = _WINDOW_TOKENS + _CONTEXT_TOKENS + 8

# The start and length of a number tell its kind; the other digits would only be learnt by heart.
_LATER_DIGIT = re.compile(r"(?<=\d\d)\d", re.ASCII)
_PLAIN_WORD = re.compile(r"[A-Za-z']+(?= )|[\u4e00-\u9fff]{2}")
_SENTENCE_ENDS = (".", "!", "?", "。", "¶")


class Window(NamedTuple):
    ids: list[int]
    first: int  # where the turn's own tokens begin among the ids
    places: list[tuple[int, int]]  # of each of those tokens, in the turn's text


def windows(
    pieces: "SentencePieceProcessor", turn: Said, earlier: Sequence[Said]
) -> Iterator[Window]:
    """A long turn is cut between sentences, and its later parts are read beside its opening."""
    text = _plain(turn.text)
    encoded = pieces.encode_as_offset_mapping(text)
    ids, places = encoded["ids"], encoded["offsets"]
    speaker = _USER if turn.by_user else _ASSISTANT
    is_wordy = turn.by_user and len(_PLAIN_WORD.findall(text)) > _WORDY_TURN_WORDS
    context, start = _context(pieces, earlier, is_wordy), 0
    while start < len(ids):
        end = min(start + _WINDOW_TOKENS, len(ids))
        if end < len(ids):
            cuts = range(end, start + _WINDOW_TOKENS // 2, -1)
            end = next((n for n in cuts if text.endswith(_SENTENCE_ENDS, 0, places[n - 1][1])), end)
        head = [_START, *context, _END, speaker]
        yield Window([*head, *ids[start:end], _END], len(head), places[start:end])
        context, start = [speaker, *ids[: _EARLIER_TOKENS[True]]], end


def _context(
    pieces: "SentencePieceProcessor", earlier: Sequence[Said], is_wordy: bool
) -> list[int]:
    """The ends of the last turns, since that is where a question stands."""
    context: list[int] = []
    most = _WORDY_CONTEXT_TOKENS if is_wordy else _CONTEXT_TOKENS
    for by_user, text in reversed(earlier[-EARLIER_TURNS:]):
        room = min(_EARLIER_TOKENS[by_user], most - len(context) - 1)
        if room < 1:
            break
        ids = pieces.encode(_plain(text[-_EARLIER_CHARS:]))[-room:]
        context = [_USER if by_user else _ASSISTANT, *ids, *context]
    return context


def _plain(text: str) -> str:
    """Character for character, so that places still hold."""
    return _LATER_DIGIT.sub("0", narrow(text)).replace("\n", "¶")
