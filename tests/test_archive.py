import io
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from archive_sample import BY_MODEL, fill, model_reply, seen
from stand_in import StandInModel
from support import run_cli, say, serving

from contextmode import AccessError, Client, ConflictError, Engine, InvalidInputError, LimitError
from contextmode.archive.backups import backup, restore
from contextmode.memory.traces.tables import traces

# Each column is carried by an export, or is made again from what is.
CARRIED = {
    "api_key": "id tenant digest name read_only rate_per_minute created_at revoked_at",
    "scope": "kind name",
    "session": "name user policy length group topic numbered summarised extracted read_by_model "
    "task resends active_at created_at ended_at",
    "event": "position key type at source priority pinned topic abandoned details message",
    "tool_run": "tool arguments used superseded",
    "summary": "first last method offered note text",
    "digest": "segmented source_tokens text pool",
    "claim": "subject key topic kind source confidence inferred pinned negated at recorded_at "
    "since expires_at half_life_days session event produced_by value",
    "verdict": "subject key source right",
    "document": "key label title source valid_from valid_until updated_at passages folder digest "
    "details outline",
    "entry": "kind text speaker place",
    "vector": "model pieces data",
    "group_entry": "group key version by at value conflict",
    "setting": "key value",
}
DERIVED = {
    "scope": "seq indexed_seq rebuild_seq epoch large claims",
    "session": "has_runs revision",
    "event": "fingerprint tokens tokenizer",
    "tool_run": "call task outcome reason distilled result",
    "summary": "at",
    "claim": "mention",
    "entry": "seq key session position role source at priority pinned task standing document "
    "tokens terms",
    "group_entry": "removed",
    "stale_vector": "seq pieces",
    "job": "kind subject version due requested failures error",
}
PLACES = {"id", "tenant", "scope_id", "session_id", "event_id", "entry_id"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sample")


@pytest.fixture(scope="module")
def source(folder):
    with StandInModel() as model, Engine.open(folder, llm_url=model.url) as engine:
        model.reply = model_reply
        fill(engine, folder)
    with Engine.open(folder) as engine:
        say(engine.for_tenant("acme").session("ticket-7", user="ana"), "Acme's heron", "Yes.")
        engine.settle()
        yield engine


@pytest.fixture(scope="module")
def view(source):
    return seen(source)


@pytest.fixture(scope="module")
def secret(source):
    source.keys.revoke(source.keys.create("acme").secret)
    return source.keys.create("acme").secret


@pytest.fixture
def target(library, user):
    """A tenant with nothing in it."""
    return library.for_tenant(user)


def exported(engine, **options):
    out = io.BytesIO()
    engine.archive.export(out, **options)
    return out.getvalue()


def records_of(engine, **options):
    return [json.loads(line) for line in exported(engine, **options).splitlines()]


def as_file(records):
    return io.BytesIO("".join(json.dumps(record) + "\n" for record in records).encode())


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert found[name] == expected[name], name


def test_every_column_is_exported_or_known_to_be_derived():
    for name, table in traces.metadata.tables.items():
        if not name.startswith(("trace", "traffic")):
            listed = f"{CARRIED.get(name, '')} {DERIVED.get(name, '')}".split()
            assert listed, f"export the table {name}, or list it as derived"
            assert set(table.columns.keys()) - PLACES == set(listed) - PLACES, name


def test_a_whole_store_moves_to_either_database(source, view, secret, setup, tmp_path):
    source.archive.export(file := tmp_path / "all.jsonl", whole_store=True, vectors=True)
    assert BY_MODEL in [summary.text for summary in view["locker"][1]]
    assert any(event.abandoned for event in view["edited"][0])
    with Engine.open(tmp_path / "new", **setup) as moved:
        first = moved.archive.load(file, whole_store=True)
        moved.settle()
        assert_same(seen(moved), view)
        assert moved.keys.list() == source.keys.list()
        assert moved.keys.find(secret).tenant == "acme"
        assert moved.for_tenant("acme").search("heron", user="ana")[0].text == "Acme's heron"
        again = moved.archive.load(file, whole_store=True)
        assert (first.unchanged, again.added, again.unchanged) == (0, 0, first.added)
        assert moved.health().failed_jobs == 0
        back = exported(moved, whole_store=True, vectors=True)
        assert back.splitlines()[1:] == file.read_bytes().splitlines()[1:]
        with pytest.raises(ConflictError, match="oldest first"):
            moved.facts.sync("cleo", {}, at="2025-01-01")


def test_every_row_comes_back_as_it_was(source, folder, tmp_path):
    def rows(folder, table):
        columns = set(f"{CARRIED[table]} {DERIVED.get(table, '')}".split()) - PLACES
        columns -= {"seq", "revision", "active_at"}
        hidden = {"entry": "key", "tool_run": "call"}.get(table)  # may hold a row's id
        names = ", ".join(f'"{name}"' for name in sorted(columns - {hidden}))
        with closing(sqlite3.connect(folder / "contextmode.db")) as database:
            return sorted(map(repr, database.execute(f'SELECT {names} FROM "{table}"')))

    with Engine.open(tmp_path) as moved:
        file = io.BytesIO(exported(source, whole_store=True, vectors=True))
        moved.archive.load(file, whole_store=True)
        for table in CARRIED.keys() - {"scope", "setting", "api_key"}:
            assert rows(tmp_path, table) == rows(folder, table) != [], table


def test_vectors_are_taken_from_the_file_unless_it_is_a_remote_callers(source, target, library):
    records = records_of(source, user="cleo", vectors=True)
    one, other = (record for record in records if "vector" in record and record["source"] == "crm")
    one["vector"], other["vector"] = other["vector"], one["vector"]
    stranger = library.for_tenant("remote caller")
    target.archive.load(as_file(records))
    stranger.archive.load(as_file(records), remote=True)
    library.settle()
    assert records_of(target, vectors=True)[1:] == records[1:]
    assert records_of(stranger, vectors=True)[1:] != records[1:]
    one["vector"]["pieces"] = 2
    with pytest.raises(InvalidInputError, match=r"line \d+: vector: does not have the size"):
        target.archive.load(as_file(records))


def test_a_users_export_holds_what_is_theirs_and_nothing_else(source, view, target):
    text = exported(source, user="ana").decode()
    for own in "peanuts", "insured", "old maps", "packed", '"budget"', '"the blue gate"', BY_MODEL:
        assert own in text
    for others in "李雷", "Leeds", "Porto", "viola", "heron", "depot", '"lost"', "Handbook", "cleo":
        assert others not in text
    target.archive.load(io.BytesIO(text.encode()))
    assert target.session("ticket-7").events() == view["ticket-7"][0]
    assert target.profile("ana").values == view["ana"][1]
    assert [record["record"] for record in records_of(source, user="nobody")][1:] == ["end"]


def test_a_later_export_adds_what_is_new_and_no_fact_twice(library, target, user):
    origin = library.for_tenant(f"origin of {user}")
    chat = origin.session("chat", user="ana")
    say(chat, "I live in Leeds.", "Noted.")
    library.settle()
    early = [record for record in records_of(origin) if record["record"] != "fact"]
    next(r for r in early if r["record"] == "session")["progress"]["extracted"] = 0
    early[-1]["records"] = len(early) - 2
    target.archive.load(as_file(early))
    library.settle()
    assert target.profile("ana").values == {"city": ["Leeds"]}
    say(chat, "My locker number is 5821. I am allergic to peanuts.", "Noted.")
    chat.end()
    for file in records_of(origin), early:
        target.archive.load(as_file(file))
        library.settle()
        assert len(target.facts.history(user="ana")) == len(origin.facts.history(user="ana"))
        assert target.session("chat").events() == chat.events()
        assert target.session("chat").summaries() == chat.summaries() != []


def test_an_interrupted_import_holds_its_upkeep_back_and_resumes(library, target, user):
    origin = library.for_tenant(f"origin of {user}")
    say(origin.session("long", user="ana"), *["ok"] * 250, "I live in Leeds.")
    records = [r for r in records_of(origin) if r["record"] != "fact"]
    next(r for r in records if r["record"] == "session")["progress"]["extracted"] = 0
    records[-1]["records"] = len(records) - 2

    def write_then_stop(done, total):
        target.session("other").add("user", "Others can write meanwhile.")
        if done > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        target.archive.load(as_file(records), progress=write_then_stop)
    library.settle()
    assert 0 < len(target.session("long").events()) < 251
    assert "run it again" in target.jobs.report().failures[0].error
    target.archive.load(as_file(records))
    library.settle()
    assert len(target.session("long").events()) == 251
    assert target.profile("ana").values == {"city": ["Leeds"]}
    assert target.jobs.report().failed == 0


@pytest.mark.parametrize(
    "store",
    [
        lambda engine: engine.session("locker", user="eve"),
        lambda engine: engine.session("locker", user="ana").add("user", "Something else"),
        lambda engine: engine.documents.add_text("Other words", id="returns"),
        lambda engine: engine.group("desk").set("budget", 1),
    ],
)
def test_a_clash_is_refused_before_anything_is_stored(source, target, store):
    store(target)
    target.settle()
    before = records_of(target)[1:]
    with pytest.raises(ConflictError, match=r"line \d+: .* is stored (for|with) (an)?other"):
        target.archive.load(io.BytesIO(exported(source)))
    assert records_of(target)[1:] == before


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("contextmode_export", {"version": 3}, "from a newer release"),
        ("session", {"id": "a\0b"}, "id: must not hold a NUL"),
        ("session", {"policy": "gone"}, "policy: 'gone' is not configured"),
        ("session", {"policy": {"tokenizer": "/t.json"}}, "only a configured policy"),
        ("session", {"policy": {"window": 1}}, "policy: window"),
        ("session", {"length": 0}, "past the session's length"),
        ("event", {"role": "wizard"}, "role: should be"),
        ("event", {"content": "x" * 2**21}, "content: is over the limit"),
        ("event", {"metadata": json.loads("[" * 40 + "]" * 40)}, "metadata: is nested"),
        ("event", {"session": "unknown"}, "no session 'unknown' came before"),
        ("event", {"position": 999}, "position: must be above"),
        ("event", {"tenant": "acme"}, "tenant: unknown field"),
        ("fact", {"value": float("nan")}, "not a JSON number"),
        ("fact", {"at": "soon"}, "is not a datetime"),
        ("summary", {"last": 999}, "must span events"),
        ("document", {"passages": 99}, "passages: is 99"),
        ("verdict", {"record": "rumour"}, "is no kind of record"),
        ("end", {"records": 3}, "lines were lost or added"),
    ],
)
def test_a_faulty_line_is_named_and_nothing_is_stored(source, target, kind, change, message):
    records = records_of(source)
    line = next(line for line, record in enumerate(records, 1) if record["record"] == kind)
    records[line - 1] |= change
    with pytest.raises(InvalidInputError, match=f"^line {line}: .*{message}"):
        target.archive.load(as_file(records), remote=True)
    assert len(records_of(target)) == 2


def test_a_remote_file_cannot_make_endless_work(source, target):
    records = records_of(source, user="李雷")
    records[2]["length"] = 90_000_000
    with pytest.raises(LimitError, match="the sessions lack over"):
        target.archive.load(as_file(records), remote=True)


def test_a_file_that_is_cut_off_anywhere_is_refused(source, target):
    whole = exported(source, user="李雷")
    for end in [*range(0, len(whole) - 2, 97), whole.rindex(b"{")]:
        with pytest.raises(InvalidInputError, match="cut off|empty"):
            target.archive.load(io.BytesIO(whole[:end]))
    with pytest.raises(InvalidInputError, match="follows the end"):
        target.archive.load(io.BytesIO(whole * 2))
    with pytest.raises(LimitError, match="line 1: is nested too deeply"):
        target.archive.load(io.BytesIO(b"[" * 100_000))
    assert len(records_of(target)) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(source, target, encoding):
    clean = exported(source, user="李雷")
    target.archive.load(io.BytesIO(clean.decode().replace("\n", "\r\n\r\n").encode(encoding)))
    assert exported(target).splitlines()[1:] == clean.splitlines()[1:]


def test_masking_applies_to_all_that_is_imported(library, target, tmp_path):
    card = "4111 1111 1111 1111"
    chat = target.session("pay", user="ana")
    chat.add("user", f"My card is {card}.", metadata={"card": card})
    chat.tools.record("charge", {"card": card}, f"Charged {card}")
    chat.end()
    target.facts.note(f"Pays with {card}", user="ana")
    target.documents.add_text(f"# {card}\n\nInvoice for {card}", id="invoice", title=card)
    target.group("desk").set("card", card)
    target.group("desk").set("card", "none", based_on=0)
    with Engine.open(tmp_path, masking=True) as masking:
        masking.archive.load(io.BytesIO(exported(target)))
        assert masking.archive.load(io.BytesIO(exported(target))).added == 0
        assert card in exported(target).decode()
        assert "4111 1111" not in exported(masking).decode()


def test_over_http_only_the_keys_tenant_goes_out_or_comes_in(source, secret, tmp_path):
    whole = exported(source, whole_store=True)
    with serving(tmp_path) as (_, http), Client(str(http.base_url)) as keyless:
        keyless.archive.reindex()
        (tmp_path / "all.jsonl").write_bytes(whole)
        refused = run_cli("import", tmp_path / "all.jsonl", "--data", tmp_path)
        assert "stop it first" in refused.stdout
        made = run_cli("keys", "create", "--tenant", "acme", "--data", tmp_path)
        with Client(str(http.base_url), key=made.stdout.strip()) as acme:
            assert acme.archive.load(io.BytesIO(whole)).skipped > 50
            assert acme.archive.load(tmp_path / "all.jsonl").added == 0
            assert records_of(acme)[1:] == records_of(source.for_tenant("acme"))[1:]
            acme.archive.load(io.BytesIO(exported(source, user="李雷")))
            assert records_of(acme, user="李雷")[1:] == records_of(source, user="李雷")[1:]
            with pytest.raises(InvalidInputError, match="line 1: not valid JSON"):
                acme.archive.load(io.BytesIO(b"hello"))
            with pytest.raises(AccessError, match="stop the server"):
                acme.archive.reindex()
        with pytest.raises(AccessError):
            keyless.archive.export(tmp_path / "denied.jsonl")
        assert not list(tmp_path.glob("*denied*"))
        bearer = {"authorization": f"Bearer {secret}"}
        assert http.get("/v1/export", headers=bearer).status_code == 401
        backup(tmp_path, tmp_path / "served.db")
    with closing(sqlite3.connect(tmp_path / "served.db")) as database:
        assert database.execute("SELECT DISTINCT tenant FROM scope").fetchall() == [("acme",)]


def test_the_commands_move_a_store_that_is_open(source, folder, secret, tmp_path, monkeypatch):
    file = tmp_path / "all.jsonl"
    assert run_cli("export", "--data", folder, "--output", file, "--vectors").returncode == 0
    assert file.stat().st_mode & 0o777 == 0o600
    result = run_cli("import", file, "--data", tmp_path / "new", "--json")
    assert json.loads(result.stdout)["files"][0]["format"] == "export"
    with closing(sqlite3.connect(tmp_path / "new" / "contextmode.db")) as database:
        tenants = database.execute("SELECT DISTINCT tenant FROM session ORDER BY 1").fetchall()
        assert tenants == [("acme",), ("default",)]
        assert database.execute("SELECT count(*) FROM api_key").fetchone() == (2,)
    monkeypatch.setenv("CONTEXTMODE_KEY", secret)
    printed = run_cli("export", "--data", folder).stdout
    assert printed.splitlines()[1:] == exported(source.for_tenant("acme")).decode().splitlines()[1:]


def test_a_backup_moves_between_the_databases_whole(source, folder, view, on_servers, tmp_path):
    backup(folder, tmp_path / "first.db")
    restore(tmp_path / "served", tmp_path / "first.db", **on_servers)
    with Engine.open(tmp_path / "served", **on_servers) as served:
        served.settle()
        assert served.facts.history(user="ana") == source.facts.history(user="ana")
        later = served.for_tenant("later")
        fill(later, tmp_path)  # every table's ids go on from the restored ones
        backup(tmp_path / "served", tmp_path / "second.db", **on_servers)
    shutil.rmtree(tmp_path / "served")
    assert run_cli("restore", tmp_path / "second.db", "--data", tmp_path / "new").returncode == 0
    with Engine.open(tmp_path / "new") as restored:
        assert restored.health().unindexed == 0
        assert_same(seen(restored), view)
