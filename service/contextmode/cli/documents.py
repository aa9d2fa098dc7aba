"""Commands that add documents and answer from them."""

import threading
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    Collection,
    Data,
    Filter,
    Focus,
    Limit,
    catch_up,
    open_engine,
    parse_json,
    report,
    text_or_stdin,
)
from contextmode.errors import InvalidInputError

if TYPE_CHECKING:
    from contextmode.engine import Engine
    from contextmode.folders import FileReport, Options

documents = typer.Typer(help="List and remove documents.", no_args_is_help=True)

Owner = Annotated[str | None, typer.Option("--user", "-u", help="Whose private documents.")]


def ingest(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    collection: Collection = None,
    user: Owner = None,
    source: Annotated[str | None, typer.Option(help="Decides their credibility.")] = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object, for filters.")] = None,
    valid_from: Annotated[str | None, typer.Option(help="An ISO 8601 time.")] = None,
    valid_until: Annotated[str | None, typer.Option(help="An ISO 8601 time.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Add files and sync folders. Run it again to resume, or to pick up changes."""
    given = {
        "collection": collection,
        "user": user,
        "source": source,
        "metadata": parse_json("metadata", metadata),
        "valid_from": valid_from,
        "valid_until": valid_until,
    }
    options = cast("Options", {name: value for name, value in given.items() if value is not None})
    with open_engine(data, create=True) as engine:
        reports = [each for path in paths for each in _ingest(engine, path, options)]
        _wait_for_vectors(engine)
    counts = Counter(each.status for each in reports)
    lines = [f"failed: {each.error}" for each in reports if each.status == "failed"]
    lines.append(", ".join(f"{count} {status}" for status, count in counts.items()) or "no files")
    report(as_json, {"files": reports}, lines)
    if counts["failed"]:
        raise typer.Exit(1)


def ask(
    question: Annotated[str, typer.Argument(help="The question, or - to read standard input.")],
    collection: Collection = None,
    user: Owner = None,
    filter: Filter = None,
    focus: Focus = None,
    max_tokens: Annotated[int | None, typer.Option(help="Bounds the model's prompt.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Answer a question from the documents.

    Prints a cited answer if a language model is configured, and otherwise the passages.
    """
    question, wanted = text_or_stdin(question), parse_json("filter", filter)
    with open_engine(data) as engine:
        _wait_for_vectors(engine)
        answer = engine.ask(
            question,
            user=user,
            collection=collection,
            filter=wanted,
            focus=focus,
            max_tokens=max_tokens,
        )
    lines = [f"{answer.text}\n"] if answer.text else []
    for item in answer.sources:
        cited = (part for part in (item.document, item.place, item.heading) if part)
        lines.append(f"[{item.citation}] {', '.join(cited)}")
        lines += [] if answer.text else [f"{item.text}\n"]
    report(as_json, answer, lines)


@documents.command("list")
def list_documents(
    collection: Collection = None,
    user: Owner = None,
    after: Annotated[str | None, typer.Option(help="The last id of the page before.")] = None,
    limit: Limit = 100,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """List a collection's documents."""
    with open_engine(data) as engine:
        found = engine.documents.list(
            collection=collection or "default", user=user, after=after, limit=limit
        )
    report(
        as_json, {"documents": found}, (f"{each.id}  {each.passages} passages" for each in found)
    )


@documents.command()
def remove(
    id: str, collection: Collection = None, user: Owner = None, data: Data = DEFAULT_DATA
) -> None:
    """Remove a document, by its id or its file's path."""
    with open_engine(data) as engine:
        engine.documents.remove(id, collection=collection or "default", user=user)


def _ingest(engine: "Engine", path: Path, options: "Options") -> "list[FileReport]":
    from tqdm import tqdm

    from contextmode.folders import FileReport

    try:
        if not path.is_dir():
            status, document = engine.documents.put_file(path, **options)
            return [FileReport(document.id, status, document.passages)]
        with tqdm(desc="reading", unit=" files", leave=False) as bar:

            def advance(_: FileReport, total: int) -> None:
                bar.total = total
                bar.update()

            return engine.documents.add_folder(path, progress=advance, **options)
    except InvalidInputError as error:
        return [FileReport(str(path), "failed", error=str(error))]


def _wait_for_vectors(engine: "Engine") -> None:
    from tqdm import tqdm

    settling = threading.Thread(target=catch_up, args=[engine], daemon=True)
    settling.start()
    total = engine.health().unindexed
    with tqdm(
        desc="embedding", unit=" passages", total=total, leave=False, delay=2, disable=not total
    ) as bar:
        while settling.is_alive():
            settling.join(0.5)
            bar.update(total - engine.health().unindexed - bar.n)
