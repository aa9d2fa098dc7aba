"""`engine.archive`, on a server."""

from contextmode.client.calls import Remote


class RemoteArchive(Remote):
    pass
