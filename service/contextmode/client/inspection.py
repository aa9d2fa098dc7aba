"""`engine.inspection`, on a server."""

from contextmode.client.calls import Remote, like
from contextmode.inspection.inspection import Inspection


class RemoteInspection(Remote):
    overview = like(Inspection.overview, "GET", "/inspect/overview")
    users = like(Inspection.users, "GET", "/inspect/users")
    sessions = like(Inspection.sessions, "GET", "/inspect/sessions")
    timeline = like(Inspection.timeline, "GET", "/inspect/timeline")
    traces = like(Inspection.traces, "GET", "/inspect/traces")
    trace = like(Inspection.trace, "GET", "/inspect/trace")
    collections = like(Inspection.collections, "GET", "/inspect/collections")
    documents = like(Inspection.documents, "GET", "/inspect/documents")
    chunks = like(Inspection.chunks, "GET", "/inspect/chunks")
    policies = like(Inspection.policies, "GET", "/inspect/policies", "policies")
    playground = like(Inspection.playground, "POST", "/inspect/playground")

    def metrics(self) -> str:
        return self._connection.send("GET", "/metrics").text
