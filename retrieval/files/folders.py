"""List the files of a folder that are worth reading."""

from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from contextmode.retrieval.errors import InvalidInputError

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def walk(folder: Path) -> Iterator[Path]:
    """Files of every type, sorted, but for those hidden, ignored or linked from outside."""
    try:
        root = folder.resolve()
        for path in _walk(root, root, _inherited(root)):
            yield folder / path.relative_to(root)
    except OSError as error:
        raise InvalidInputError(f"{error.filename}: cannot be read: {error.strerror}") from error


def _inherited(root: Path) -> _Rules:
    """The rules of the folders above, as far as the top of the repository that holds `root`."""
    tops = (at for at, folder in enumerate([root, *root.parents]) if (folder / ".git").exists())
    above = {folder: _patterns(folder) for folder in root.parents[: next(tops, 0)]}
    rules = tuple((folder, GitIgnoreSpec.from_lines(lines)) for folder, lines in above.items())
    if not _is_ignored(root, rules):
        return rules
    # It was asked for, so a pattern that covers it applies only to the names inside it.
    rules = ()
    for folder, lines in above.items():
        covering = [
            line
            for line in lines
            if _is_ignored(root, ((folder, GitIgnoreSpec.from_lines([line])),))
        ]
        names = [line for line in covering if line.strip("*/ ") and "/" not in line.rstrip("/")]
        others = [line for line in lines if line not in covering]
        rules += (folder, GitIgnoreSpec.from_lines(others)), (root, GitIgnoreSpec.from_lines(names))
    return rules


def _patterns(folder: Path) -> list[str]:
    if not (ignore := folder / ".gitignore").is_file():
        return []
    return list(filter(_is_pattern, ignore.read_text("utf-8-sig", "surrogateescape").splitlines()))


def _walk(folder: Path, root: Path, rules: _Rules) -> Iterator[Path]:
    if lines := _patterns(folder):
        rules = ((folder, GitIgnoreSpec.from_lines(lines)), *rules)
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
