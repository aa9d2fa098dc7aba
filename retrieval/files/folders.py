"""List the files of a folder that are worth reading."""

from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from contextmode.retrieval.errors import InvalidInputError

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def walk(folder: Path) -> Iterator[Path]:
    """Files of every type, sorted, but for those hidden, ignored or linked from outside."""
    try:
        yield from _walk(folder, folder.resolve(), ())
    except OSError as error:
        raise InvalidInputError(f"{error.filename}: cannot be read: {error.strerror}") from error


def _walk(folder: Path, root: Path, rules: _Rules) -> Iterator[Path]:
    if (ignore := folder / ".gitignore").is_file():
        lines = ignore.read_text("utf-8-sig", "surrogateescape").splitlines()
        rules = ((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))), *rules)
    for path in sorted(folder.iterdir()):
        # Office keeps a lock file named ~$... beside each open document.
        if path.name.startswith((".", "~$")) or _is_ignored(path, rules):
            continue
        if path.is_symlink():
            # A linked folder is outside, or is walked under its own name.
            if path.is_file() and _is_visible(path.resolve(), root):
                yield path
        elif path.is_dir():
            yield from _walk(path, root, rules)
        elif path.is_file():
            yield path


def _is_pattern(line: str) -> bool:
    """Git skips a malformed line, where pathspec raises."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """The nearest .gitignore with a pattern for the path decides."""
    slash = "/" if path.is_dir() else ""
    for folder, spec in rules:
        ignored = spec.check_file(path.relative_to(folder).as_posix() + slash).include
        if ignored is not None:
            return ignored
    return False


def _is_visible(target: Path, root: Path) -> bool:
    parts = target.relative_to(root).parts if target.is_relative_to(root) else [".."]
    return not any(part.startswith(".") for part in parts)
