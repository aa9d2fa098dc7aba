"""Export, import and reindexing: `engine.archive`. Its parts load on first use."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from contextmode.errors import InvalidInputError
from contextmode.memory.archive.files import File, opened_to_read, opened_to_write
from contextmode.memory.storage.database import Database
from contextmode.memory.store import Store
from contextmode.memory.validation import checked_id
from contextmode.policies import Policies
from contextmode.policy import Policy
from contextmode.retrieval.tokens import TokenCounter, counter_for, names_a_file
from contextmode.settings import Settings


@dataclass(frozen=True, slots=True)
class Imported:
    """Counts of records. A document with its passages is one."""

    added: int
    unchanged: int
    skipped: int  # keys and other tenants' records, where the caller may not bring those in


class Archive:
    def __init__(self, store: Store, policies: Policies, settings: Settings) -> None:
        self._store = store
        self._policies = policies
        self._settings = settings

    def export(
        self,
        file: File,
        *,
        user: str | None = None,
        overwrite: bool = False,
        vectors: bool = False,
        whole_store: bool = False,
    ) -> None:
        """Write the tenant's data, or one user's, to a path or a binary file, as JSON lines.

        `whole_store` takes every tenant, and the hashes of the keys.
        """
        if whole_store and user is not None:
            raise InvalidInputError("user, whole_store: give one of the two")
        tenant = None if whole_store else self._settings.tenant
        export(self._store.database, file, tenant, user, overwrite, vectors)

    def load(
        self,
        file: File,
        *,
        whole_store: bool = False,
        remote: bool = False,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Imported:
        """Import an export into this tenant. A file with a fault or a clash stores nothing.

        With `whole_store`, the tenants in such an export keep their names, and its keys work here.
        A `remote` caller's file may name no file on this machine, and its vectors are made anew.
        """
        from contextmode.memory.archive.importing import Importer, Terms

        checked = cache(lambda policy: self._checked_policy(json.loads(policy), remote))
        own = self._settings.tenant
        terms = Terms(None if whole_store else own, remote, lambda p: checked(json.dumps(p)))
        with opened_to_read(file) as opened:
            importer = Importer(self._store, opened, terms, own)
            importer.run(progress)
        return Imported(importer.added, importer.unchanged, importer.skipped)

    def reindex(self) -> None:
        """Empty the vector index of the whole store, and fill it again from the database."""
        self._store.vectors.rebuild()
        self._store.settle()

    def scratch_file(self) -> IO[bytes]:
        """It has no name, and is in the data folder, since /tmp may be memory."""
        return tempfile.TemporaryFile(dir=self._store.folder.path)

    def _checked_policy(self, given: Any, remote: bool) -> tuple[str | None, TokenCounter]:
        """As it is stored, and the counter of its session's events."""
        try:
            policy = given if given is None or isinstance(given, str) else Policy.parse(given)
        except InvalidInputError as error:
            raise type(error)(f"policy: {error}") from None
        resolved = self._policies.resolve("default" if policy is None else policy)
        tokenizer = resolved.tokenizer or self._settings.tokenizer
        if not isinstance(policy, Policy):
            return policy and json.dumps(policy), counter_for(tokenizer)
        if remote and names_a_file(policy.tokenizer or ""):
            raise InvalidInputError("policy.tokenizer: only a configured policy may name a file")
        stored = json.dumps(policy.model_dump(exclude_unset=True), sort_keys=True)
        return stored, counter_for(tokenizer)


def export(
    database: Database,
    file: File,
    tenant: str | None,
    user: str | None,
    overwrite: bool,
    vectors: bool,
) -> int:
    """It needs no engine, and so works beside a server. Returns the number of records."""
    from contextmode.memory.archive.exporting import write_export

    user = user if user is None else checked_id("user", user)
    with opened_to_write(file, overwrite) as out:
        return write_export(database, out, tenant, user, vectors)
