"""`engine.relay`, on a server, as far as an agent's middleware needs it."""

from typing import Any

from contextmode.client.calls import Remote, segment


class RemoteRelay(Remote):
    def follow(self, id: str, **fields: Any) -> bool:
        return bool(self._call("POST", f"{segment('id', id)}/thread", fields)["placed"])
