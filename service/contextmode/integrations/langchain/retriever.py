"""`engine.search` as a retriever."""

from dataclasses import asdict
from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict


class ContextModeRetriever(BaseRetriever):
    """Searches a collection of documents, a user's memory, or both."""

    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not widen the search

    engine: Any
    user: str | None = None
    collection: str | None = None
    filter: dict[str, Any] | None = None
    limit: int = 4

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun
    ) -> list[Document]:
        hits = self.engine.search(
            query, user=self.user, collection=self.collection, filter=self.filter, limit=self.limit
        )
        documents = []
        for citation, hit in enumerate(hits, 1):
            metadata = asdict(hit) | {"citation": citation, "at": hit.at.isoformat()}
            del metadata["text"]
            documents.append(Document(hit.text, metadata=metadata))
        return documents
