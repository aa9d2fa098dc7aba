"""The client, and its groups, facts and documents."""

from os import PathLike
from typing import Any, Self, Unpack

from contextmode.client.archive import RemoteArchive
from contextmode.client.calls import Connection, Remote, as_text, decoded, like, segment
from contextmode.client.doctor import RemoteDoctor
from contextmode.client.inspection import RemoteInspection
from contextmode.client.relay import RemoteRelay
from contextmode.client.sessions import RemoteSession
from contextmode.documents import Documents
from contextmode.engine import Engine
from contextmode.errors import LimitError, NotFoundError
from contextmode.facts import Facts, When, Whose
from contextmode.folders import FileSource, NewFile, Pruning, Status
from contextmode.forgetting import ForgetRequest
from contextmode.group import Group
from contextmode.jobs import Jobs
from contextmode.memory.agents.groups import GroupEntry
from contextmode.memory.documents.records import Document
from contextmode.memory.erasure.rows import Erased
from contextmode.memory.facts.claims import Fact
from contextmode.memory.validation import MAX_REQUEST_BYTES, checked_path
from contextmode.policy import Policy


class Client(Remote):
    """What an `Engine` does, done by `contextmode serve` at `url`. Threads may share it."""

    def __init__(self, url: str, *, key: str | None = None, timeout_seconds: float = 600) -> None:
        super().__init__(Connection(url, key, timeout_seconds), "")
        self.facts = RemoteFacts(self._connection, "/v1")
        self.documents = RemoteDocuments(self._connection, "/v1/documents")
        self.jobs = RemoteJobs(self._connection, "/v1/jobs")
        self.inspection = RemoteInspection(self._connection, "/v1")
        self.doctor = RemoteDoctor(self._connection, "/v1")
        self.relay = RemoteRelay(self._connection, "/v1/sessions")
        self.archive = RemoteArchive(self._connection, "/v1")

    sessions = like(Engine.sessions, "GET", "/v1/sessions", "sessions")
    search = like(Engine.search, "POST", "/v1/search", "hits")
    ask = like(Engine.ask, "POST", "/v1/ask")
    profile = Engine.profile
    conflicts = like(Engine.conflicts, "GET", "/v1/conflicts", "conflicts")
    sources = like(Engine.sources, "GET", "/v1/sources", "sources")
    fields = like(Engine.fields, "GET", "/v1/fields")
    audit = like(Engine.audit, "GET", "/v1/audit", "summaries")
    plan = like(Engine.plan, "POST", "/v1/plan")
    health = like(Engine.health, "GET", "/healthz")
    settle = like(Engine.settle, "POST", "/v1/settle")

    @property
    def tenant(self) -> str:
        return str(self._call("GET", "/v1/access", {})["tenant"])

    def forget(
        self, *, user: str | None = None, session: str | None = None, event: str | None = None
    ) -> Erased:
        asked = ForgetRequest.of(user=user, session=session, event=event)
        if asked.session is None:
            return decoded(
                Erased, self._call("DELETE", "/v1/users" + segment("user", str(user)), {})
            )
        path = "/v1/sessions" + segment("session", asked.session)
        path += "" if asked.event is None else "/events" + segment("event", asked.event)
        return decoded(Erased, self._call("DELETE", path, {"user": user}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def session(
        self,
        id: str,
        *,
        user: str | None = None,
        policy: Policy | str | None = None,
        group: str | None = None,
        defer: bool = False,
    ) -> RemoteSession:
        session = RemoteSession(
            self._connection, id, {"user": user, "policy": policy, "group": group}
        )
        if not defer:
            session._call("POST", "", {})
        return session

    def group(self, name: str) -> "RemoteGroup":
        return RemoteGroup(self._connection, name)


class RemoteJobs(Remote):
    report = like(Jobs.report, "GET", "")
    retry = like(Jobs.retry, "POST", "/retry", "retried")


class RemoteGroup(Remote):
    def __init__(self, connection: Connection, name: str) -> None:
        super().__init__(connection, "/v1/groups" + segment("group", name))
        self.name = name

    set = like(Group.set, "POST", "")
    entries = like(Group.entries, "GET", "", "entries")

    def get(self, key: str) -> GroupEntry | None:
        return next(
            iter(decoded(list[GroupEntry], self._call("GET", "", {"key": key})["entries"])), None
        )


class RemoteFacts(Remote):
    add = like(Facts.add, "POST", "/facts")
    note = Facts.note
    history = like(Facts.history, "GET", "/facts/history", "facts")
    resolve = like(Facts.resolve, "POST", "/facts/resolve")
    pin = like(Facts.pin, "POST", "/facts/pin")
    retract = like(Facts.retract, "POST", "/facts/retract")
    sync = like(Facts.sync, "POST", "/facts/sync", "facts")
    extract_again = like(Facts.extract_again, "POST", "/facts/extract-again")
    profile = like(Facts.profile, "GET", "/facts/profile")
    conflicts = like(Facts.conflicts, "GET", "/conflicts", "conflicts")

    def get(self, key: str, *, at: When = None, **whose: Unpack[Whose]) -> Fact | None:
        found = self._call("GET", "/facts", {"key": key, "at": at, **whose})["facts"]
        return next(iter(decoded(list[Fact], found)), None)


class RemoteDocuments(Remote, FileSource):
    """Files are read here and uploaded."""

    add_text = like(Documents.add_text, "POST", "")

    def put(self, data: bytes, file: NewFile) -> tuple[Status, Document]:
        if len(data) > MAX_REQUEST_BYTES:
            raise LimitError(f"{file.name}: is over the limit of 32 MB for an upload")
        given = file.model_dump(exclude_unset=True, exclude_none=True)
        form = {name: as_text(value) for name, value in given.items()}
        response = self._connection.send(
            "POST", f"{self._path}/upload", data=form, files={"file": data}
        )
        return response.headers["x-document-status"], decoded(Document, response.json())  # type: ignore[return-value]

    def prune(self, pruning: Pruning) -> list[str]:
        return decoded(list[str], self._call("POST", "/prune", dict(pruning))["removed"])

    def remove(self, id: str | PathLike[str], **where: Any) -> None:
        try:
            self._call("DELETE", "", {"id": id, **where})
        except NotFoundError:  # a relative path is relative to this process
            self._call("DELETE", "", {"id": checked_path("id", id).as_posix(), **where})

    list = like(Documents.list, "GET", "", "documents")
