"""The machine's cache of exported models, shared by all stores and processes."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock

from contextmode.retrieval.errors import UnavailableError

# Part of a cached folder's name: raise it when earlier exports can no longer be served.
_EXPORT_FORMAT = 3


def identity(model: str) -> str:
    """What tells this model's vectors from another's. A folder counts by its files."""
    folder = Path(model)
    is_folder = folder.is_dir()
    digest = hashlib.sha256(b"" if is_folder else model.encode())
    for file in sorted(folder.rglob("*")) if is_folder else ():
        relative = file.relative_to(folder)
        if file.is_file() and not any(part.startswith(".") for part in relative.parts):
            digest.update(relative.as_posix().encode() + _sample(file))
    return digest.hexdigest()[:16]


def _sample(file: Path) -> bytes:
    """Evenly spaced blocks: retrained weights differ in them, and it takes no time at start."""
    size, blocks = file.stat().st_size, []
    with file.open("rb") as stream:
        for offset in range(0, size, max(4096, size // 64)):
            stream.seek(offset)
            blocks.append(stream.read(4096))
    return b"".join(blocks)


def export_folder(cache_dir: Path, model_identity: str) -> Path:
    return cache_dir / "encoders" / f"{model_identity}v{_EXPORT_FORMAT}"


def ensure_exported(model: str, folder: Path) -> None:
    """Export unless another process has. The folder appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return
        for abandoned in folder.parent.glob(f"{folder.name}-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=folder.parent))
        try:
            _run_export(model, scratch)
            scratch.chmod(0o755)  # an image may be built by one user and run by another
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _run_export(model: str, scratch: Path) -> None:
    module = "contextmode.retrieval.encoder.export"
    command = [sys.executable, "-P", "-m", module, model, str(scratch)]
    # Progress goes to our stderr; stdout carries only the reason for a failure.
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
    )
    if done.returncode:
        raise UnavailableError(done.stdout.strip() or f"exit status {done.returncode}")
