"""The data folder: its lock, and whether Chroma's files in it can be trusted."""

import hashlib
import os
import shutil
from pathlib import Path

import filelock

from contextmode.retrieval.errors import StoreError

DATABASE_NAME = "contextmode.db"
ADDRESS_NAME = "address"  # holds the URL of the server that owns the folder, if one does

RESTORING = "restoring-"  # begins the name of a restore's scratch folder


class DataFolder:
    def __init__(self, path: Path, exclusive: bool = True) -> None:
        """Workers whose data is all on servers keep only settings in it, and take no lock."""
        self.path = path.expanduser().resolve()
        self.database = self.path / DATABASE_NAME
        self.chroma = self.path / "chroma"
        self._lock = filelock.FileLock(self.path / "lock", thread_local=False)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if exclusive:
                self._lock.acquire(blocking=False)
                (self.path / ADDRESS_NAME).unlink(missing_ok=True)  # of a server that was killed
                for abandoned in self.path.glob(f"{RESTORING}*"):  # whole copies, beyond erasure
                    shutil.rmtree(abandoned)
        except filelock.Timeout:
            raise StoreError(
                f"the data folder {self.path} is locked: it is in use by another process or "
                "engine, and embedded Chroma cannot be shared. Share one Engine between threads, "
                "or run `contextmode serve` and call it from each process with contextmode.Client, "
                "or set database_url and chroma_url"
            ) from None
        except OSError as error:
            raise StoreError(f"cannot use {self.path} as the data folder: {error}") from error

    def chroma_fingerprint(self) -> str:
        """Changes when anything writes, replaces or removes one of Chroma's files."""
        digest = hashlib.sha256()
        for file in self._chroma_files():
            status = file.stat()
            name = file.relative_to(self.chroma).as_posix()
            digest.update(f"{name}:{status.st_size}:{status.st_mtime_ns};".encode())
        return digest.hexdigest()

    def flush_chroma(self) -> None:
        for file in self._chroma_files():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())

    def discard_chroma(self) -> None:
        if self.chroma.exists():
            shutil.rmtree(self.chroma)

    def release(self) -> None:
        self._lock.release()

    def _chroma_files(self) -> list[Path]:
        return sorted(file for file in self.chroma.rglob("*") if file.is_file())
