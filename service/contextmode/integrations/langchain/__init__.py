"""Agent middleware and a retriever for LangChain and LangGraph."""

from importlib.util import find_spec

if find_spec("langchain") is None:
    raise ImportError("this needs LangChain: pip install 'contextmode[langchain]'")

from contextmode.integrations.langchain.middleware import ContextModeMiddleware
from contextmode.integrations.langchain.retriever import ContextModeRetriever

__all__ = ["ContextModeMiddleware", "ContextModeRetriever"]
