import json
import zipfile
from datetime import UTC, datetime

import pytest
from support import run_cli, tool_call

from contextmode.importing.fields import Options
from contextmode.importing.importer import import_file

AT = datetime(2024, 2, 1, 9, 30, tzinfo=UTC)
CLEAN = (
    "role,content,at\n"
    'user,"我的订单坏了, sadly\n  it is A-1042",2024-02-01T09:30:00Z\n'
    "assistant,很抱歉，我们马上为您办理退款。,2024-02-01T09:31:00Z\n"
)


@pytest.fixture
def load(engine, user, tmp_path):
    def write_and_import(content, name="chat.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return import_file(engine, tmp_path / name, Options(**{"user": user, **options}))

    return write_and_import


@pytest.fixture
def said(engine):
    def contents(report):
        assert report.error is None
        return [[each.content for each in engine.session(id).events()] for id in report.sessions]

    return contents


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def turns(*texts, **fields):
    return [{"role": "user", "content": text, **fields} for text in texts]


def node(parent, role, *parts, **fields):
    message = {"author": {"role": role}, "content": {"parts": parts}, "create_time": None}
    return {"parent": parent, "message": message | fields}


@pytest.mark.parametrize("fields", [{}, {"at": "2024-02-01T09:30Z"}, {"session_id": 1}])
def test_only_new_rows_are_added_and_real_repeats_stay(load, said, fields):
    first = load(lines(*turns("yes", "yes", **fields)))
    again = load(lines(*turns("yes", "yes", **fields)), "moved.jsonl")
    grown = load(lines(*turns("yes", "yes", "yes", "no", **fields)))
    counts = [(each.added, each.unchanged) for each in (first, again, grown)]
    assert counts == [(2, 0), (0, 2), (2, 2)]
    assert said(first) == said(grown) == [["yes", "yes", "yes", "no"]]


@pytest.mark.parametrize("fields", [{}, {"date": "2024-02-01"}, {"session_id": 1}])
def test_other_files_and_users_get_their_own_sessions(load, said, user, fields):
    one, other = (lines(*turns("hi", text, **fields)) for text in ("kettle", "lamp"))
    reports = [load(one), load(other), load(one, user=user + "-2")]
    assert [said(each)[0][1:] for each in reports] == [["kettle"], ["lamp"], ["kettle"]]
    assert len({each.sessions[0] for each in reports}) == 3
    assert load(other).added == 0


def test_each_line_of_messages_is_a_conversation(load, said, engine):
    call = {"role": "assistant", "content": None, "tool_calls": [tool_call("c1")], "weight": 0}
    result = {"role": "tool", "content": "sent", "tool_call_id": "c1"}
    talks = [[*turns("hi"), call, result], turns("hi"), turns("hi"), turns("hi", "bye")]
    text = lines(*({"messages": each, "created": 1706779800} for each in talks))
    report = load(text)
    assert said(report) == [["hi", None, "sent"], ["hi"], ["hi"], ["hi", "bye"]]
    event = engine.session(report.sessions[0]).events()[1]
    assert (event.tool_calls, event.at) == ([tool_call("c1")], AT)
    assert load(text).added == 0
    assert "holds 4 conversations" in load(text, session="one").error


def test_copies_of_a_conversation_each_keep_a_session_of_their_own(load, said):
    chats = [["hi"], ["hi"], ["hi", "bye"], ["hi"], ["hi", "bye"]]
    content = lines(*({"messages": turns(*chat)} for chat in chats))
    first, again = load(content), load(content)
    assert said(first) == chats
    assert (len(set(first.sessions)), again.sessions, again.added) == (5, first.sessions, 0)


def test_overlapping_exports_with_the_newest_first_continue_a_session(load, said):
    rows = [f"7,user,turn {n},2024-02-01 09:3{n}\n" for n in (3, 2, 1)]
    load("ticket,role,text,time\n" + "".join(rows[1:]))
    assert said(load("ticket,role,text,time\n" + "".join(rows[:2]))) == [
        ["turn 1", "turn 2", "turn 3"]
    ]


def test_ids_saved_as_decimals_and_unused_columns_change_nothing(load):
    load(lines(*turns("hi", session_id=101.0)))
    assert load("session,role,text,metadata\n101.0,user,hi,web\n").unchanged == 1
    assert load("session,role,text\n101,user,hi\n").unchanged == 1


def test_the_file_names_users_before_the_option_does(load, engine, user):
    header = "ticket,customer id,speaker,text\n"
    report = load(f"{header}1,{user}a,Ana,hi\n1,,bot,hello\n2,,user,hey\n", roles={"ana": "user"})
    assert [engine.session(id).user for id in report.sessions] == [user + "a", user]
    mixed = f"{header}1,{user}a,user,hi\n1,{user}b,user,hi\n1,,bot,hello\n"
    assert "line 4: user: is blank" in load(mixed, user=None).error


def test_a_named_session_is_used_unless_it_is_anothers(load, said, chat, user):
    chat.add("user", "live")
    assert said(load(lines(*turns("old")), session=chat.id)) == [["live", "old"]]
    for text in ("old", "new"):
        assert load(lines(*turns(text)), session=chat.id, user=user + "-2").error
    assert len(chat.events()) == 2


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("gb18030"),
        CLEAN.replace("\n", "\r\n"),
        "Chat log\n\n" + CLEAN.replace(",", ";").replace("; ", ", "),
        CLEAN.replace("role,content,at", "Speaker,Text,Timestamp").replace("user", "Customer"),
        CLEAN.replace("role,content,at", "角色,内容,时间").replace("assistant", "客服"),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(load, said, saved):
    assert said(load(CLEAN))[0][0] == "我的订单坏了, sadly\n  it is A-1042"
    report = load(saved)
    assert (report.error, report.added, report.unchanged) == (None, 0, 2)


@pytest.mark.parametrize(
    ("time", "order"),
    [
        ("2024-02-01T17:30:00+08:00", None),
        (1706779800, None),
        ("1706779800000", None),
        ("2024/2/1 9:30", "dmy"),
        ("2024年2月1日 09:30", None),
        ("Feb 1, 2024 9:30 AM", None),
        ("01/02/2024 09:30", "dmy"),
        ("2/1/24 9:30 AM", "mdy"),
    ],
)
def test_events_keep_their_times(load, engine, time, order):
    report = load(lines(*turns("hi", timestamp=time)), date_order=order)
    assert engine.session(report.sessions[0]).events()[0].at == AT


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (CLEAN + "user,hi,01/02/2024\n", "line 5: time: 01/02/2024 is ambiguous"),
        (CLEAN + "user,hi,2024-13-01\n", "line 5: time"),
        (CLEAN + "user,hi,1.70678E+12\n", "line 5: time"),
        (CLEAN + "user,hi,09:30\n", "line 5: time"),
        (CLEAN + "Ana,hi,\n", "line 5: role: 'Ana'"),
        (CLEAN + "user,hi, there,2024-01-01\n", "line 5: has more cells"),
        (CLEAN + 'user,"cut\n', "not valid CSV at line 5"),
        (CLEAN + "user\n", "line 5: content"),
        (lines(*turns("a")) + '{"role": "user"\n' + lines(*turns("b")), "line 2: not valid JSON"),
        (lines({"messages": turns("a")}, {"messages": turns("a", 5)}), "line 2: message 2: cont"),
        (lines([{"memory": "Likes tea"}, {"memory": None}]), "memory 2: memory"),
        (lines([{"title": "T", "mapping": {}, "current_node": "x"}]), "conversation 1 ('T'): map"),
        ("a,b\n1,2\n", "no line names the columns"),
        ("", "is empty"),
        ("role,text\nuser,\n", "content: is blank in every row"),
        ("user_id,role,text\n1.23E+11,user,hi\n", "line 2: user: 1.23E+11 was rounded"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_stored(load, engine, user, text, fault):
    assert f"chat.txt: {fault}" in load(text).error
    assert not engine.sessions(user=user)
    assert not engine.facts.history(user=user)


def test_a_long_conversation_is_stored_in_batches(load, said):
    texts = [f"line {number}" for number in range(1100)]
    rows = lines(*({"role": "system", "content": text} for text in texts))
    assert said(load(rows)) == [texts]
    assert load(rows).unchanged == 1100


def test_chatgpt_export_follows_the_branch_that_was_shown(load, said, engine, user, tmp_path):
    mapping = {
        "root": {"parent": None, "message": None},
        "a": node("root", "user", "x", metadata={"is_visually_hidden_from_conversation": True}),
        "b": node("a", "user", {"asset_pointer": "f"}, "What is it?", create_time=1706779800.0),
        "old": node("b", "assistant", "A pot."),
        "c": node("b", "assistant", "search(pot)", recipient="browser"),
        "d": node("c", "assistant", ""),
        "e": node("d", "assistant", "A kettle."),
    }
    text = json.dumps([{"id": "c-1", "title": "Photo", "mapping": mapping, "current_node": "e"}])
    report = load(text)
    assert said(report) == [["What is it?", "A kettle."]]
    assert [event.at for event in engine.session(report.sessions[0]).events()] == [AT, AT]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("conversations.json", text)
    zipped = import_file(engine, tmp_path / "export.zip", Options(user=user))
    assert (zipped.format, zipped.added, zipped.unchanged) == ("chatgpt", 0, 2)


def test_mem0_memories_become_inferred_notes(load, engine, user):
    memories = [
        {"memory": "Likes green tea", "created_at": "2024-02-01T01:30:00-08:00", "user_id": user},
        {"memory": "Is in Rome", "created_at": None, "expiration_date": "2024-03-01"},
    ]
    text = json.dumps({"results": memories}, indent=2)
    assert "memory 2: user_id" in load(text, user=None).error
    assert [load(text).added, load(text).added] == [2, 0]
    (fact,) = engine.profile(user).facts
    assert (fact.value, fact.at, fact.inferred) == ("Likes green tea", AT, True)


def test_the_command_reports_each_file_and_goes_on_after_a_bad_one(tmp_path):
    (tmp_path / "chat.csv").write_text("who,text,date\nAna,hi,01/02/2024\nbot,,\n")
    arguments = ["import", "gone.csv", "chat.csv", "-u", "ana", "--data", "data"]
    arguments += ["--role", "Ana=user", "--date-order", "dmy"]
    first = run_cli(*arguments, cwd=tmp_path)
    assert first.returncode == 1
    assert "importing 2 of 2" in first.stderr
    assert first.stdout.splitlines() == [
        "failed: gone.csv: cannot be read: No such file or directory",
        "chat.csv (csv): 1 added, 0 unchanged, 1 without text skipped",
    ]
    assert json.loads(run_cli(*arguments, "--json", cwd=tmp_path).stdout)["files"][1]["added"] == 0
