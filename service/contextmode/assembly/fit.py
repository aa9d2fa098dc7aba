"""Choose what goes into the budget. A pure function of candidates, whatever offered them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from contextmode.assembly.candidates import Candidate, Claim, Note, Source
from contextmode.context import Item

OVER_BUDGET = "over budget"  # how the reason begins for whatever did not fit
_MIN_CUT_TOKENS = 40  # a shorter scrap is worth having only of the latest turns


def fit(
    sources: Sequence[Source], room: int, shares: Mapping[str, float]
) -> tuple[list[Candidate], list[Item]]:
    """The candidates taken, and the items left out with their reasons.

    Claims are served in order. Ordinary candidates then go to whichever slot would have used the
    least of its share. So every slot gets its share before any borrows, and what one does not
    need is lent to the others in proportion. Within a slot, an earlier source goes first.
    """
    selection = _Selection(room, shares)
    queues = [selection.candidates_of(source) for source in sources]
    heads = {queue: head for queue in queues if (head := next(queue, None))}
    while heads:
        queue = selection.next_served(heads)
        claim, slot = heads[queue].claim, heads[queue].slot
        unrivalled = {other.slot for other in heads.values()} == {slot}
        head = heads[queue]
        while head:
            selection.offer(head)
            head = next(queue, None)
            if not (head and unrivalled and head.claim == claim and head.slot == slot):
                break
        if head:
            heads[queue] = head
        else:
            del heads[queue]
    selection.regrow()
    return list(selection.taken.values()), selection.omitted


class _Selection:
    def __init__(self, room: int, shares: Mapping[str, float]) -> None:
        self.taken: dict[Candidate, Candidate] = {}  # as offered -> as shown, whole or cut
        self.omitted: list[Item] = []
        self._room = room
        self._oversized = room / 2
        self._shares = shares
        self._used: defaultdict[str, int] = defaultdict(int)
        self._frames: dict[Hashable, int] = {}  # how many notes are inside each
        self._said: dict[Hashable, Candidate] = {}

    def candidates_of(self, source: Source) -> Iterator[Candidate]:
        for offered in source:
            if isinstance(offered, Item):
                self.omitted.append(offered)
            else:
                yield offered

    def next_served(self, heads: Mapping[Iterator[Candidate], Candidate]) -> Iterator[Candidate]:
        served, *others = heads
        best, slots = heads[served], {heads[served].slot}
        for queue in others:
            head = heads[queue]
            if head.claim < best.claim:
                served, best, slots = queue, head, {head.slot}
            elif head.claim == best.claim == Claim.ORDINARY and head.slot not in slots:
                slots.add(head.slot)
                if self._share_used(head) < self._share_used(best):
                    served, best = queue, head
        return served

    def offer(self, candidate: Candidate) -> None:
        repeats = not self._said.keys().isdisjoint(candidate.covers)
        if repeats and isinstance(candidate.body, Note):
            return  # it is in the prompt already, so it is not left out either
        if candidate.needs and candidate.needs not in self.taken:
            return self._leave(candidate, f"{OVER_BUDGET}: a turn that it depends on did not fit")
        if candidate.claim == Claim.ORDINARY and not self._shares[candidate.slot]:
            return self._leave(candidate, f"the policy gives the {candidate.slot} slot no share")
        replaced = self._release_quotes(candidate) if repeats else ()
        if shown := self._whole_or_cut(candidate):
            return self._take(candidate, shown)
        for note, version in replaced:
            self._take(note, version)
        needed = candidate.tokens + self._new_frame_tokens(candidate)
        self._leave(candidate, f"{OVER_BUDGET}: needs {needed} tokens, {max(self._room, 0)} left")

    def regrow(self) -> None:
        """Give what nobody else wanted to what was cut, unless it is merely an older turn."""
        for offered, shown in list(self.taken.items()):
            wanted = offered.claim < Claim.ORDINARY or isinstance(offered.body, Note)
            if shown is not offered and wanted and offered.shorten:
                self._release(offered)
                room = self._room - self._new_frame_tokens(offered)
                grown = offered if offered.tokens <= room else offered.shorten(room)
                self._take(offered, grown or shown)

    def _release_quotes(self, turn: Candidate) -> list[tuple[Candidate, Candidate]]:
        """A turn in its own place in the conversation replaces a note that quotes it."""
        repeats = {self._said[said] for said in turn.covers if said in self._said}
        return [(note, self._release(note)) for note in repeats if isinstance(note.body, Note)]

    def _whole_or_cut(self, candidate: Candidate) -> Candidate | None:
        room = self._room - self._new_frame_tokens(candidate)
        if candidate.at_most and candidate.shorten:
            return candidate.shorten(min(candidate.at_most, room))
        if candidate.tokens <= room or candidate.claim == Claim.REQUIRED:
            return candidate
        if candidate.shorten is None:
            return None
        # Half at first, so that one huge message does not push out everything else.
        if candidate.claim in (Claim.LATEST, Claim.PROTECTED):
            return candidate.shorten(room // 2) or candidate.shorten(room)
        allowance = max(room // 2, min(room, int(self._shares[candidate.slot])))
        oversized = candidate.tokens > self._oversized or candidate.divisible
        if oversized and allowance >= _MIN_CUT_TOKENS:
            return candidate.shorten(allowance)
        return None

    def _share_used(self, candidate: Candidate) -> float:
        share = self._shares[candidate.slot]
        return (self._used[candidate.slot] + min(candidate.tokens, share)) / (share or 1)

    def _new_frame_tokens(self, candidate: Candidate) -> int:
        tokens = 0
        if isinstance(note := candidate.body, Note):
            for key, frame_tokens in note.frames:
                if not self._frames.get(key):
                    tokens += frame_tokens
        return tokens

    def _take(self, offered: Candidate, shown: Candidate) -> None:
        self._charge(shown, 1)
        self.taken[offered] = shown
        for said in offered.covers:
            self._said[said] = offered

    def _release(self, offered: Candidate) -> Candidate:
        shown = self.taken.pop(offered)
        self._charge(shown, -1)
        for said in offered.covers:
            self._said.pop(said, None)
        return shown

    def _charge(self, candidate: Candidate, sign: int) -> None:
        """Take its tokens, or give them back. A frame is paid for by its first note."""
        tokens = candidate.tokens
        if isinstance(note := candidate.body, Note):
            for key, frame_tokens in note.frames:
                before = self._frames.get(key, 0)
                self._frames[key] = before + sign
                if not before or not before + sign:
                    tokens += frame_tokens
        self._room -= sign * tokens
        self._used[candidate.slot] += sign * tokens

    def _leave(self, candidate: Candidate, reason: str) -> None:
        for item in candidate.items:
            item.reason = reason
        self.omitted += candidate.items
