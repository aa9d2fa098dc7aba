"""Routes for documents. None reads a path on the server or fetches a URL."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from litestar import Response, Router, delete, get, post
from litestar.datastructures import UploadFile
from litestar.enums import RequestEncodingType
from litestar.params import Body, Parameter

from contextmode.answering import Answer, AskRequest
from contextmode.api.access import READS
from contextmode.api.threads import POOL
from contextmode.documents import NewText
from contextmode.engine import Engine
from contextmode.errors import InvalidInputError
from contextmode.folders import NewFile, Pruning
from contextmode.memory.documents.records import Document


@dataclass(frozen=True)
class DocumentPage:
    documents: list[Document]
    next: str | None


@post("/documents", sync_to_thread=True)
def add_text(engine: Engine, data: NewText) -> Document:
    """Add a text, or replace the one with its id."""
    return engine.documents.add_text(**dict(data))


@post("/documents/upload", sync_to_thread=True, opt={POOL: "upload"})
def upload(
    engine: Engine, data: Annotated[dict[str, Any], Body(media_type=RequestEncodingType.MULTI_PART)]
) -> Response[Document]:
    """Add the form's `file`. Its other fields are those of a text, with `metadata` as JSON."""
    fields = dict(data)
    file = fields.pop("file", None)
    if not isinstance(file, UploadFile):
        raise InvalidInputError("file: one uploaded file is required")
    if isinstance(fields.get("metadata"), str):
        try:
            fields["metadata"] = json.loads(fields["metadata"])
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"metadata: is not JSON: {error}") from None
    new = NewFile.parse({"name": file.filename} | fields)
    status, document = engine.documents.put(file.file.read(), new)
    return Response(document, status_code=201, headers={"x-document-status": status})


@post("/documents/prune", status_code=200, sync_to_thread=True, opt={POOL: "long"})
def prune(engine: Engine, data: Pruning) -> dict[str, list[str]]:
    """Remove what was uploaded with this `folder`, but for the ids in `keep`."""
    return {"removed": engine.documents.prune(data)}


@get("/documents", sync_to_thread=True)
def list_documents(
    engine: Engine,
    collection: str = "default",
    user: str | None = None,
    after: Annotated[str | None, Parameter(query="next")] = None,
    limit: int = 100,
) -> DocumentPage:
    """List a collection's documents by id; with `user`, that user's private ones."""
    found = engine.documents.list(collection=collection, user=user, after=after, limit=limit)
    return DocumentPage(found, found[-1].id if len(found) == limit else None)


@delete("/documents", sync_to_thread=True)
def remove(engine: Engine, id: str, collection: str = "default", user: str | None = None) -> None:
    """Remove a document."""
    engine.documents.remove(id, collection=collection, user=user)


@post("/ask", status_code=200, sync_to_thread=True, opt={READS: True, POOL: "ask"})
def ask(engine: Engine, data: AskRequest) -> Answer:
    """The passages for a question and, with a language model, its cited answer."""
    return engine.ask(**dict(data))


_HANDLERS = [add_text, upload, prune, list_documents, remove, ask]
routes = [Router("/v1", route_handlers=_HANDLERS, tags=["documents"])]
