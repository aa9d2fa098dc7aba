"""`engine.doctor`, on a server."""

from contextmode.client.calls import Remote


class RemoteDoctor(Remote):
    pass
