"""A session and its tools, on a server."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from contextmode.client.calls import Connection, Remote, decoded, like, segment
from contextmode.memory.sessions.events import Event
from contextmode.memory.validation import MAX_PAGE
from contextmode.policy import Policy
from contextmode.session import Session
from contextmode.tools import Tools

_OPENING_ROUTES = ("", "/events", "/context", "/tools")


class RemoteSession(Remote):
    def __init__(self, connection: Connection, id: str, opening: Mapping[str, Any]) -> None:
        super().__init__(connection, "/v1/sessions" + segment("id", id))
        self.id = id
        self.tools = RemoteTools(self)
        self._opening = {name: value for name, value in opening.items() if value is not None}

    add = Session.add
    context = like(Session.context, "POST", "/context")
    preview = like(Session.preview, "POST", "/preview")
    info = like(Session.info, "GET", "")
    handoff = like(Session.handoff, "GET", "/handoff")
    summaries = like(Session.summaries, "GET", "/summaries", "summaries")
    resummarise = like(Session.resummarise, "POST", "/summaries")
    identify = like(Session.identify, "POST", "/identify")
    end = like(Session.end, "POST", "/end")

    @property
    def user(self) -> str | None:
        return self.info().user

    @property
    def group(self) -> str | None:
        return self.info().group

    @property
    def summary(self) -> str | None:
        return self.info().summary

    @property
    def policy(self) -> Policy:
        return Policy.parse(self._call("GET", "/policy", {}))

    def extend(self, messages: Iterable[Mapping[str, Any] | BaseModel]) -> list[Event]:
        return decoded(list[Event], self._call("POST", "/events", {"events": messages})["events"])

    def events(
        self, *, after: int = 0, limit: int | None = None, abandoned: bool = False
    ) -> list[Event]:
        found: list[Event] = []
        while True:
            asked = {
                "after": after,
                "limit": MAX_PAGE if limit is None else limit,
                "abandoned": abandoned,
            }
            page = self._call("GET", "/events", asked)
            found += decoded(list[Event], page["events"])
            if limit is not None or (after := page["next"]) is None:
                return found

    def _call(self, verb: str, path: str, fields: Mapping[str, Any]) -> Any:
        """As in the library, the policy and group go with calls until one has stored them."""
        user = {name: value for name, value in self._opening.items() if name == "user"}
        if path == "/preview":
            return super()._call(verb, path, {**fields, **self._opening})
        if verb == "GET" or path not in _OPENING_ROUTES:
            if user and path != "":  # the owner is checked on every call
                super()._call("GET", "", user)
            return super()._call(verb, path, {**fields, **user} if path == "" else fields)
        answer = super()._call(verb, path, {**fields, **self._opening})
        self._opening = user
        return answer


class RemoteTools:
    def __init__(self, session: RemoteSession) -> None:
        self._call = session._call

    record = like(Tools.record, "POST", "/tools")
    runs = like(Tools.runs, "GET", "/tools", "runs")
    find = Tools.find

    def result(self, id: str, *, using: bool = True) -> Any:
        return self._call("GET", "/tools" + segment("id", id), {"using": using})["result"]
