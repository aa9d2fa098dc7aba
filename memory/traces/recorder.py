"""Write traces off the request path."""

from contextmode.memory.storage.database import Database


class Recorder:
    def __init__(self, database: Database, keep: int) -> None:
        self._database = database
        self._keep = keep

    def flush(self) -> None:
        """Write what is waiting, now."""

    def close(self) -> None:
        self.flush()
