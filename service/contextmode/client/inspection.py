"""`engine.inspection`, on a server."""

from contextmode.client.calls import Remote


class RemoteInspection(Remote):
    pass
