"""Each feature on a usual store and on one ten times larger, through each interface.

The text is SGD's dialogues and CMRC's documents, on which no speed was tuned.
"""

import io
import itertools
import subprocess
import tempfile
from contextlib import ExitStack

import httpx
from stand_in import StandInModel

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, pair, row
from contextmode import Client, Engine, Policy

SCALES = (1, 10)
SESSIONS, LONG_SESSION, DOCUMENTS, FACTS, RUNS, KEYS = 15, 300, 60, 50, 20, 10
REPEATS = 9
QUESTION = "Which restaurant did I book in San Jose?"

_numbers = itertools.count()


def _chat(engine, name="long"):
    return engine.session(name, defer=True)


def _after_add(engine):
    _chat(engine).add("user", f"One more thing, number {next(_numbers)}.")
    _chat(engine).context(max_tokens=2000)


def _after_replacing(engine):
    engine.documents.add_text(f"Refunds take {next(_numbers)} days.", id="policy", collection="kb")
    engine.search("退款", collection="kb")


def _forget_a_session(engine):
    chat = engine.session(f"passing-{next(_numbers)}", user="ana")
    chat.add("user", "Hello")
    engine.forget(session=chat.id)
    engine.search(QUESTION, user="ana")


FEATURES = {
    "add()": lambda e: _chat(e).add("user", f"Thanks, {next(_numbers)}."),
    "context() in a new session": lambda e: _chat(e, "new").context(QUESTION, max_tokens=2000),
    "add() and context() in a long session": _after_add,
    "context() with tool runs and a group": lambda e: _chat(e, "agent").context(QUESTION),
    "search() in memory": lambda e: e.search(QUESTION, user="ana"),
    "ask() on documents": lambda e: e.ask("这座城市的人口有多少？", collection="kb"),
    "Replacing a document, then search()": _after_replacing,
    "facts.add()": lambda e: e.facts.add("plan", next(_numbers), user="ana", source="crm"),
    "profile()": lambda e: e.profile("ana"),
    "conflicts()": lambda e: e.conflicts(),
    "handoff()": lambda e: _chat(e).handoff(),
    "A page of events": lambda e: _chat(e).events(limit=100),
    "tools.find()": lambda e: _chat(e, "agent").tools.find("lookup", {"order": 3}),
    "The doctor, on a session": lambda e: e.doctor.check(session="long"),
    "Exporting the user": lambda e: e.archive.export(io.BytesIO(), user="ana"),
    "Erasing a session, then search()": _forget_a_session,
}
COMMANDS = {
    "--help": ["--help"],
    "add": ["add", "Hello", "-s", "long"],
    "context": ["context", QUESTION, "-s", "new"],
    "ask": ["ask", "人口", "--collection", "kb"],
    "profile": ["profile", "ana"],
    "export": ["export", "--user", "ana"],
}


def run():
    data.cache_model()
    dialogues = [
        [{"role": m["role"], "content": m["content"]} for m in each["messages"]]
        for each in data.rows("dialogues/sgd")
    ]
    with ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in SCALES]
        library, http, commands, proxy = [], [], [], []
        for folder, scale in zip(folders, SCALES, strict=True):
            with Engine.open(folder) as engine:
                _fill(engine, dialogues, scale)
                library.append(_timed(engine))
            commands.append({name: _command(folder, words) for name, words in COMMANDS.items()})
            with (
                StandInModel() as model,
                data.serving(folder, CONTEXTMODE_UPSTREAM_URL=model.url) as url,
            ):
                model.reply = lambda _: "I see."
                with Client(url) as client:
                    http.append(_timed(client))
                proxy.append(_proxied(url, dialogues, 20 * scale))
    header("Usual / ten times larger (ms)", "Library", "HTTP")
    for name in FEATURES:
        row(name, *(pair(each[name] for each in side) for side in (library, http)))
    row("A proxied request that resends 20 / 200 messages", "", pair(proxy))
    print()
    header("Command, with its start", "Usual / ten times larger (ms)")
    for name in COMMANDS:
        row(name, pair(each[name] for each in commands))


def _fill(engine, dialogues, scale):
    for number, messages in enumerate(dialogues[: SESSIONS * scale]):
        chat = engine.session(f"earlier-{number}", user="ana")
        chat.extend(messages)
        chat.end()
    turns = [message for messages in reversed(dialogues) for message in messages]
    engine.session("long", user="ana").extend(turns[: LONG_SESSION * scale])
    engine.session("new", user="ana")
    agent = engine.session("agent", group="team", policy=Policy(collections=[]))
    for number in range(RUNS * scale):
        agent.tools.record("lookup", {"order": number}, turns[number]["content"], task="refund")
    for number in range(KEYS * scale):
        engine.group("team").set(f"key-{number}", turns[number]["content"])
    for number in range(FACTS * scale):
        for source in ("crm", "user")[: 1 + (number % 10 == 0)]:
            engine.facts.add(f"key_{number}", f"{source} {number}", user="ana", source=source)
    for each in data.rows("passages/cmrc.documents")[: DOCUMENTS * scale]:
        engine.documents.add_text(each["text"], id=each["id"], collection="kb")


def _timed(engine):
    figures = {}
    for name, call in FEATURES.items():
        engine.settle()
        figures[name] = p50(milliseconds(call, [engine] * REPEATS))
    engine.settle()
    return figures


def _command(folder, words):
    command = [*data.COMMAND, *words, *(["--data", folder] if len(words) > 1 else [])]
    return p50(
        milliseconds(lambda _: subprocess.run(command, check=True, capture_output=True), range(3))
    )


def _proxied(url, dialogues, length):
    turns = [message for messages in dialogues[200:] for message in messages][:length]
    with httpx.Client(base_url=url, trust_env=False) as http:

        def exchange(number):
            turns.append({"role": "user", "content": f"And then, {number}?"})
            body = {"model": "any", "user": "ana", "messages": turns}
            answer = http.post("/v1/chat/completions", json=body).raise_for_status()
            turns.append(answer.json()["choices"][0]["message"])

        exchange(0)
        http.post("/v1/settle")
        return p50(milliseconds(exchange, range(1, 1 + REPEATS)))
