"""A small fine-tuned model that labels the values in a turn, and whose they are."""

import gzip
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from contextmode.memory.language.labels import ENDINGS, KINDS, STANCES, Labels, Said, Span
from contextmode.memory.language.shapes import Place, overlaps, whole_value
from contextmode.memory.language.tagger_input import windows

Scores = NDArray[np.float32]

_STATED, _GUESSED = STANCES.index("stated"), STANCES.index("guessed")
_LOADING = threading.Lock()
_PASTED_TOKENS = 4  # a shorter run is a slip of the tagger's


class Tagger:
    def __init__(self, folder: Traversable) -> None:
        from sentencepiece import SentencePieceProcessor

        from contextmode.retrieval.encoder.onnx_model import session_of

        self._pieces = SentencePieceProcessor(model_proto=(folder / "tagger.pieces").read_bytes())
        self._session = session_of(gzip.decompress((folder / "tagger.onnx.gz").read_bytes()))

    def tag(self, turn: Said, earlier: Sequence[Said] = ()) -> Labels:
        spans: list[Span] = []
        pasted: list[Place] = []
        wholes, runs_on = [], False
        for window in windows(self._pieces, turn, earlier):
            own = slice(window.first, window.first + len(window.places))
            in_turn = np.zeros((1, len(window.ids)), np.float32)
            in_turn[0, own] = 1
            feed = {"ids": np.array([window.ids], np.int64), "in_turn": in_turn}
            kinds, stances, flags, whole = self._session.run(None, feed)
            values = _proposed(turn.text, window.places, kinds[own], flags[own, 0] > 0.5)
            spans += (_judged(*each, window.places, kinds[own], stances[own]) for each in values)
            # Far from its opening, nothing shows that a pasted text is still going on.
            is_pasted = (flags[own, 1] > 0.5) | runs_on
            runs_on = bool(is_pasted[-_PASTED_TOKENS:].all())
            pasted += _runs(window.places, is_pasted)
            wholes.append(whole)
        *endings, foreign = np.max(wholes or [np.zeros(len(ENDINGS) + 1)], axis=0).tolist()
        return Labels(spans, dict(zip(ENDINGS, endings, strict=True)), pasted, foreign > 0.5)


def tag_turn(turn: Said, earlier: Sequence[Said] = ()) -> Labels:
    """With the tagger that ships in the package, which is loaded when first needed."""
    with _LOADING:
        tagger = _shipped()
    return tagger.tag(turn, earlier)


@cache
def _shipped() -> Tagger:
    return Tagger(files(__package__) / "weights")


def _proposed(
    text: str, places: list[Place], kinds: Scores, begins: NDArray[np.bool_]
) -> list[tuple[Place, int]]:
    """Runs of tokens of one kind, each grown to a whole value, with the kind's number."""
    best = kinds[:, 1:].argmax(axis=1).tolist()
    runs: list[list[int]] = []
    for at in (kinds[:, 0] < 0.5).nonzero()[0].tolist():
        if runs and runs[-1][-1] == at - 1 and best[at] == best[at - 1] and not begins[at]:
            runs[-1].append(at)
        else:
            runs.append([at])
    values: list[tuple[Place, int]] = []
    for run in runs:
        kind = best[run[0]]
        if value := whole_value(KINDS[kind], text, places[run[0]][0], places[run[-1]][1]):
            if values and values[-1][1] == kind and overlaps(values[-1][0], value):
                value = values.pop()[0][0], value[1]
            values.append((value, kind))
    return values


def _judged(value: Place, kind: int, places: list[Place], kinds: Scores, stances: Scores) -> Span:
    tokens = [at for at, place in enumerate(places) if overlaps(place, value)]
    stance = stances[tokens].mean(axis=0)
    # Stated or guessed, the value is the user's: doubt between those two is no doubt of that.
    own = stance[_STATED] + stance[_GUESSED]
    stance[_STATED if stance[_STATED] > stance[_GUESSED] else _GUESSED] = own
    # An email address shows its kind, though its first part looks like a username.
    of_kind = kinds[tokens, kind + 1]
    confidence = float((of_kind.max() if KINDS[kind] == "email" else of_kind.mean()) * stance.max())
    return Span(*value, KINDS[kind], STANCES[stance.argmax()], confidence)


def _runs(places: list[Place], marked: NDArray[np.bool_]) -> Iterator[Place]:
    for is_marked, group in groupby(range(len(places)), marked.__getitem__):
        if is_marked and len(run := list(group)) >= _PASTED_TOKENS:
            yield places[run[0]][0], places[run[-1]][1]
