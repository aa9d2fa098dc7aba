"""What agents share: the group's keyed state, and the tool runs of the current task."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from contextmode.assembly.candidates import Brief, Candidate, Source
from contextmode.assembly.labels import as_label, as_source
from contextmode.assembly.sources.notes import note
from contextmode.context import Conflict, Item, Side, preview
from contextmode.memory.agents.blackboard import ToolRun, runs_for_prompt
from contextmode.memory.agents.groups import GroupEntry, entries_of
from contextmode.memory.recall.recaller import Found, Recalled
from contextmode.memory.sessions.messages import readable
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store
from contextmode.policy import Policy

_MAX_ENTRIES = 100
_MAX_RUNS = 50
_ARGUMENT_COLUMNS = 160


@dataclass(frozen=True, slots=True)
class Teamwork:
    task: str | None = None
    entries: list[GroupEntry] = field(default_factory=list)
    runs: list[ToolRun] = field(default_factory=list)
    passed_over: list[Found] = field(default_factory=list)

    @property
    def conflicts(self) -> list[Conflict]:
        return [
            Conflict(
                kind="group",
                key=entry.key,
                winner=Side(entry.value, entry.by),
                others=[Side(entry.conflict.value, entry.conflict.by)],
                reason=f"the last write wins; it had not seen version {entry.conflict.version}",
            )
            for entry in self.entries
            if entry.conflict
        ]

    def without_runs(self, recalled: Recalled) -> Recalled:
        """Recall's findings less the runs: this shows those of the task, and no other task's."""
        shown = {(run.session, run.id) for run in self.runs}

        def keep(found: list[Found]) -> list[Found]:
            rest = [each for each in found if (each.entry.session, each.entry.key) not in shown]
            self.passed_over.extend(each for each in rest if self.task and each.entry.task)
            return [each for each in rest if not (self.task and each.entry.task)]

        if not shown and self.task is None:
            return recalled
        return replace(recalled, reported=keep(recalled.reported), found=keep(recalled.found))

    def sources(self, brief: Brief) -> Iterator[Source]:
        if self.entries:
            yield self._shared(brief)
        if self.runs or self.passed_over:
            yield self._tool_runs(brief)

    def _shared(self, brief: Brief) -> Iterator[Candidate]:
        """Keys that the input names come first, and then the most recently written."""
        fence = brief.fence("group_state", changes_with_input=False)
        for entry in sorted(self.entries, key=lambda entry: not brief.mentions(entry.key)):
            text = f"{entry.key}: {readable(entry.value)}"
            if entry.conflict:
                text += brief.labels["overwrote"].format(value=readable(entry.conflict.value))
            reason = f"shared in the group, version {entry.version}"
            item = Item(entry.key, "group", "long_term", text, 0, 0, entry.by or "group", reason)
            item.at = entry.at
            yield note(brief, item, lambda text: f"{as_label(text)}\n", fence, order=entry.key)

    def _tool_runs(self, brief: Brief) -> Iterator[Candidate | Item]:
        fence = brief.fence("retrieved", changes_with_input=True)
        for run in self.runs:
            failed = run.outcome == "failed"
            reason = "a failed attempt" if failed else "a result for the current task"
            text = (run.reason if failed else None) or run.result
            item = Item(
                run.id, "tool_result", "retrieval", text, 0, 0, run.tool, reason, run.session
            )
            item.at = run.at
            write = partial(_write_run, brief, run)
            order, covers = (run.at.timestamp(), run.position), [(run.session, run.position)]
            yield note(brief, item, write, fence, order=order, covers=covers, cited=True)
        for found in self.passed_over:
            entry = found.entry
            reason = (
                "later runs took its place"
                if entry.task == self.task
                else "a result for another task"
            )
            yield Item(
                entry.key, entry.kind, "retrieval", entry.text, entry.tokens, found.score,
                entry.source, reason, entry.session, at=entry.time,
            )  # fmt: skip


def gather_teamwork(
    store: Store, state: SessionState, policy: Policy, task: str | None, reported: list[int]
) -> Teamwork:
    if policy.mode == "stateless" or not (state.has_runs or state.group):
        return Teamwork()
    task = task or state.task
    with store.database.reading() as connection:
        group = state.group
        entries = entries_of(connection, state.scope.tenant, group, _MAX_ENTRIES) if group else []
        runs = runs_for_prompt(connection, state, store.masker, task, reported, _MAX_RUNS)
    return Teamwork(task, entries, runs)


def _write_run(brief: Brief, run: ToolRun, text: str) -> str:
    arguments = preview(readable(run.arguments or "").replace("\n", ", "), _ARGUMENT_COLUMNS)
    head = f"{run.tool}({arguments}), {run.at.date()}"
    if run.outcome == "failed":
        head += brief.labels["failed"]
    elif run.distilled:
        head += brief.labels["distilled"].format(id=run.id)
    return f"{as_label(head)}: {as_source(text)}\n"
