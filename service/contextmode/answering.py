"""Answer a question from documents, outside any session."""

from dataclasses import dataclass

from contextmode.assembly.material import ContextRequest
from contextmode.assembly.prompt import build_context
from contextmode.context import Item
from contextmode.memory.sessions.records import SessionKey, without_memory
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Count, Filter, Id, LongId, Text
from contextmode.policies import Policies

_ANSWERING = (
    "Answer the question from the numbered sources alone, in its own language, and cite them as "
    "[1]. If they do not hold the answer, say so."
)


class AskRequest(Checked):
    question: Text
    user: Id | None = None
    collection: Id | None = None
    filter: Filter | None = None
    focus: LongId | None = None
    max_tokens: Count | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    text: str | None  # None without a language model, or if nothing relevant was found
    sources: list[Item]  # each with the number by which the text cites it


def answer(store: Store, policies: Policies, tenant: str, asked: AskRequest) -> Answer:
    policy = policies.resolve("default")
    collections = (asked.collection,) if asked.collection else policy.collections
    policy = policy.model_copy(update={"system": _ANSWERING, "collections": collections})
    request = ContextRequest.of(
        input=store.masker.hide_text(asked.question),
        filter=asked.filter,
        focus=asked.focus,
        max_tokens=asked.max_tokens,
    )
    state = without_memory(None, SessionKey(tenant, "", asked.user))
    context = build_context(store, policy, policies.counter(policy), request, state)
    sources = [item for item in context.items if item.citation]
    text = store.model.complete(context.messages) if store.model and sources else None
    return Answer(text, sources)
