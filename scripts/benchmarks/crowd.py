"""Large stores, made quickly: one real user's rows, copied in SQL with random vectors."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from benchmarks import data
from contextmode import Engine

EVENTS_A_USER = 100
USER = "first"

# Each table's columns that hold a row's id, with the table whose id it is.
_IDS = {
    "scope": {"id": "scope"},
    "session": {"id": "session", "scope_id": "scope"},
    "event": {"id": "event", "session_id": "session"},
    "claim": {"id": "claim", "scope_id": "scope"},
    "entry": {"id": "entry", "scope_id": "scope", "event_id": "event"},
    "vector": {"entry_id": "entry"},
    "summary": {"id": "summary", "session_id": "session"},
    "digest": {"session_id": "session"},
}


@contextmanager
def store(users):
    """A folder to use up. With `--keep`, what it is copied from is made only once."""
    with tempfile.TemporaryDirectory() as scratch:
        made = (data.kept or Path(scratch)) / f"users-{users}"
        if not made.exists():
            _fill(Path(scratch, "new"), users)
            shutil.move(Path(scratch, "new"), made)
        yield shutil.copytree(made, Path(scratch, "copy")) if data.kept else made


def _fill(folder, users):
    """`USER` has the last LoCoMo conversation's first turns; the others are `1-first` and on."""
    turns = data.turns(data.rows("recall/locomo")[-1])[:EVENTS_A_USER]
    with Engine.open(folder) as engine:
        for session, message in turns:
            engine.session(session, user=USER).add(**message)
        for session in engine.sessions():
            engine.session(session.id).end()
        engine.settle()
    _copy_user(Path(folder) / "contextmode.db", users)
    shutil.rmtree(Path(folder) / "chroma")
    with Engine.open(folder) as engine:
        engine.settle()


def random_vectors(count, size, rng):
    vectors = rng.standard_normal((count, size), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _copy_user(file, users):
    rng = np.random.default_rng(0)
    with closing(sqlite3.connect(file)) as database:
        database.create_function(
            "synthetic", 2, lambda pieces, size: random_vectors(pieces, size, rng).tobytes()
        )
        database.execute("PRAGMA journal_mode=OFF")
        last = {
            table: database.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()[0]
            for table in _IDS
        }
        copies = "WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy LIMIT ?)"
        for table, ids in _IDS.items():
            changed = {column: f"{column} + n * {last[of]}" for column, of in ids.items()}
            changed |= {column: f"n || '-' || {column}" for column in ("name", "user", "session")}
            changed["data"] = "synthetic(pieces, length(data) / 4 / pieces)"
            if table == "entry":
                changed["key"] = f"iif(kind = 'fact', key + n * {last['claim']}, key)"
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
            source = f"copy CROSS JOIN {table} WHERE {table}.rowid <= {last[table]}"
            database.execute(
                f"{copies} INSERT INTO {table} SELECT {values} FROM {source}", [users - 1]
            )
        database.commit()
