import gzip
import io
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support import say

from contextmode import ConflictError, Engine, InvalidInputError, NotFoundError, StoreError
from contextmode.archive.backups import backup, restore
from contextmode.memory.storage.opening import open_database

FIRST_FORMAT = gzip.decompress((Path(__file__).parent / "first_format.db.gz").read_bytes())


@pytest.fixture
def old(tmp_path):
    """A store as the first release left it. Its file must never be made again."""
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "contextmode.db").write_bytes(FIRST_FORMAT)
    return tmp_path / "old"


def query(file, statement):
    with closing(sqlite3.connect(file)) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(statement)]


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != "lock")
    return {file: file.read_bytes() for file in files}


def assert_answers(engine):
    engine.settle()
    assert (engine.health().failed_jobs, engine.health().unindexed) == (0, 0)
    assert engine.profile("ana").values["membership"] == ["silver"]
    assert engine.profile("李雷").values["city"] == ["杭州"]
    assert engine.profile("ben").values["city"] == ["Leeds"]
    assert {conflict.key for conflict in engine.conflicts()} == {"membership", "status"}
    assert engine.session("locker").summary == "The user keeps a violin in locker 5821."
    assert engine.session("picker").tools.result("again") == {"left": 2}
    assert engine.group("desk").get("address").conflict.value == "the blue gate"
    assert "violin" in engine.search("小提琴", user="ana")[0].text  # by meaning alone
    assert "三十天" in engine.search("破损退款", collection="default")[0].text
    chat = engine.session("after the upgrade", user="ana")
    say(chat, "Hello again.", "Hello.")
    assert "A-1042" in chat.context("Which order arrived broken?").text


def test_the_first_format_keeps_every_row_through_the_migrations(old):
    file = old / "contextmode.db"
    assert query(file, "SELECT * FROM alembic_version") == [{"version_num": "0001"}]
    names = query(file, "SELECT name FROM sqlite_master WHERE type = 'table'")
    tables = {row["name"] for row in names} - {"alembic_version", "sqlite_sequence"}
    before = {table: query(file, f'SELECT * FROM "{table}"') for table in tables}
    before["setting"] = [row for row in before["setting"] if row["key"] != "chroma_fingerprint"]
    open_database(old, None).close()
    for table, rows in before.items():
        columns = ", ".join(f'"{name}"' for name in rows[0])
        own = " WHERE kind != 'review'" if table == "job" else ""  # a migration adds those
        assert query(file, f'SELECT {columns} FROM "{table}"{own}') == rows


def test_the_first_format_opens_answers_and_is_reindexed(old):
    with Engine.open(old) as engine:
        assert_answers(engine)
        hits = engine.search("小提琴", user="ana", at="2030-01-01")
        (old / "chroma" / "debris").touch()
        engine.archive.reindex()
        assert not (old / "chroma" / "debris").exists()
        assert engine.health().unindexed == 0
        assert engine.search("小提琴", user="ana", at="2030-01-01")[0].id == hits[0].id


def test_an_older_store_is_backed_up_as_it_is_and_restored(old, tmp_path, setup):
    before = contents(old)
    backup(old, tmp_path / "backup.db")
    assert contents(old) == before
    made = (tmp_path / "backup.db").read_bytes()
    restore(tmp_path / "new", tmp_path / "backup.db", **setup)
    assert (tmp_path / "backup.db").read_bytes() == made
    with Engine.open(tmp_path / "new", **setup) as engine:
        assert_answers(engine)
        with pytest.raises(StoreError, match="is in use; stop"):
            restore(tmp_path / "new", tmp_path / "backup.db", **setup)
    with pytest.raises(ConflictError, match="already has data"):
        restore(tmp_path / "new", tmp_path / "backup.db", **setup)


def test_backups_and_exports_are_of_one_moment_while_writes_go_on(tmp_path, setup):
    with Engine.open(tmp_path / "live", **setup) as engine:
        chat, done = engine.session("busy", user="ana"), threading.Event()
        say(chat, "ok", "ok")

        def write():
            while not done.wait(0.002):
                say(chat, "ok", "ok")

        writer = threading.Thread(target=write)
        writer.start()
        try:
            acknowledged = len(chat.events())
            backup(tmp_path / "live", file := tmp_path / "backup.db", **setup)
            engine.archive.export(out := io.BytesIO())
        finally:
            done.set()
            writer.join()
    (length,) = query(file, "SELECT length AS n FROM session")
    assert [length] == query(file, "SELECT count(*) AS n FROM event")
    assert length["n"] >= acknowledged
    assert file.stat().st_mode & 0o777 == 0o600
    assert {each.name for each in tmp_path.iterdir()} == {"live", "backup.db"}
    records = [json.loads(line) for line in out.getvalue().splitlines()]
    assert records[2]["length"] == sum(record["record"] == "event" for record in records)


def test_a_backup_overwrites_only_when_asked_and_never_the_store(old, tmp_path):
    (file := tmp_path / "backup.db").write_text("precious")
    with pytest.raises(ConflictError, match="exists"):
        backup(old, file)
    assert file.read_text() == "precious"
    backup(old, file, overwrite=True)
    assert query(file, "SELECT * FROM event")
    with pytest.raises(ConflictError, match="store's own file"):
        backup(old, old / "contextmode.db", overwrite=True)
    with pytest.raises(InvalidInputError, match="cannot be written"):
        backup(old, tmp_path / "missing" / "backup.db")
    with pytest.raises(NotFoundError, match="no store"):
        backup(tmp_path / "nowhere", tmp_path / "other.db")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'{"record": "contextmode_export"}\n' * 100,
        FIRST_FORMAT[: len(FIRST_FORMAT) // 2],
        FIRST_FORMAT[:-8192] + bytes(8192),
    ],
    ids=["empty", "export", "cut off", "zeroed"],
)
def test_a_bad_backup_is_refused_and_leaves_no_store(tmp_path, data):
    (tmp_path / "backup.db").write_bytes(data)
    with pytest.raises(InvalidInputError, match="damaged|no backup"):
        restore(tmp_path / "new", tmp_path / "backup.db")
    assert not contents(tmp_path / "new")


def test_a_store_from_a_newer_release_is_refused_untouched(tmp_path):
    with Engine.open(folder := tmp_path / "newer") as engine:
        say(engine.session("one", user="ana"), "Hello")
        engine.settle()
    query(folder / "contextmode.db", "UPDATE alembic_version SET version_num = '9999'")
    before = contents(folder)
    for attempt in (
        lambda: Engine.open(folder),
        lambda: backup(folder, tmp_path / "backup.db"),
        lambda: restore(tmp_path / "new", folder / "contextmode.db"),
    ):
        with pytest.raises(StoreError, match="format 9999, from a newer release"):
            attempt()
        assert contents(folder) == before


def test_a_newer_store_that_crashed_is_refused_untouched_too(old, tmp_path):
    with closing(sqlite3.connect(old / "contextmode.db", isolation_level=None)) as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
        crashed = shutil.copytree(old, tmp_path / "crashed")
    files = [crashed / "contextmode.db", crashed / "contextmode.db-wal"]
    before = [file.read_bytes() for file in files]
    with pytest.raises(StoreError, match="newer release"):
        Engine.open(crashed)
    assert [file.read_bytes() for file in files] == before
