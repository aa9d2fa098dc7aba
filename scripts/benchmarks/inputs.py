"""Each call that takes an input of any size, on a usual input and on one ten times larger.

The text is SGD's dialogues and CMRC's documents, on which no speed was tuned. Each case has a
store of its own. A case prepares one input, untimed, and returns the call to time. The background
work that a call leaves is not timed.
"""

import io
import itertools
import json
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import sample_files
from stand_in import StandInModel

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, pair, row
from contextmode import Client, Engine, Policy
from contextmode.archive.backups import backup, restore
from contextmode.importing.fields import Options
from contextmode.importing.importer import import_file

SCALES = (1, 10)
REPEATS = 3
QUESTION = "Which restaurant did I book in San Jose?"

_numbers = itertools.count()


@cache
def _turns():
    dialogues = data.rows("dialogues/sgd")
    return [{"role": m["role"], "content": m["content"]} for d in dialogues for m in d["messages"]]


@cache
def _sentences(language):
    if language == "en":
        return [f"{turn['content']} " for turn in _turns()]
    documents = data.rows("passages/cmrc.documents")
    return [f"{part}。" for each in documents for part in each["text"].split("。") if part]


def _fresh(items):
    """From another place each time, so that no cache has seen the input."""
    start = next(_numbers) * 997 % len(items)
    return itertools.cycle(items[start:] + items[:start])


def _messages(count):
    return list(itertools.islice(_fresh(_turns()), count))


def _paragraphs(count, language="en"):
    """Of 500 characters each."""
    sentences, paragraphs = _fresh(_sentences(language)), []
    for _ in range(count):
        text = ""
        while len(text) < 500:
            text += next(sentences)
        paragraphs.append(text[:500])
    return paragraphs


def _text(paragraphs, language="en"):
    return "\n\n".join(_paragraphs(paragraphs, language))


def _rows(count):
    notes = (message["content"] for message in _messages(count))
    return [["order", "total", "note"], *([f"A-{n}", n * 7, note] for n, note in enumerate(notes))]


def _new_session(engine):
    return engine.session(f"new-{next(_numbers)}", user="ana")


def _add(language, engine, scale, _):
    return partial(_new_session(engine).add, "user", _text(10 * scale, language))


def _extend(engine, scale, _):
    return partial(_new_session(engine).extend, _messages(50 * scale))


def _long_input(language, engine, scale, _):
    asked = _text(10 * scale, language)
    return partial(_remembering(engine, 100).context, asked, max_tokens=100_000)


def _large_budget(engine, scale, _):
    chat = _remembering(engine, 1200, Policy(mode="full", overflow="drop"))
    return partial(chat.context, f"{QUESTION} {next(_numbers)}", max_tokens=2000 * scale)


def _with_model(engine, scale, _):
    chat = _remembering(engine, 30 * scale)
    return partial(chat.context, f"{QUESTION} {next(_numbers)}", max_tokens=2000 * scale)


def _remembering(engine, length, policy=None):
    user = f"user-{length}"
    chat = engine.session(f"holding-{length}", user=user, policy=policy)
    if not chat.events(limit=1):
        engine.session(f"earlier-{length}", user=user).extend(_messages(min(length, 100)))
        for start in range(0, length, 1000):
            chat.extend(_messages(min(1000, length - start)))
        engine.settle()
        chat.context(QUESTION)  # which loads the session
    return chat


def _record(engine, scale, _):
    names, *rows = _rows(200 * scale)
    result = [dict(zip(names, each, strict=True)) for each in rows]
    return partial(_new_session(engine).tools.record, "list_orders", {"page": 1}, result)


def _add_text(language, engine, scale, _):
    return partial(engine.documents.add_text, _text(40 * scale, language))


def _sections(scale):
    return [(f"Part {n}", text) for n, text in enumerate(_paragraphs(40 * scale))]


def _pdf(scale):
    lines = [
        line.encode("ascii", "ignore").decode()
        for title, text in _sections(scale)
        for line in (f"# {title}", *(text[at : at + 100] for at in range(0, len(text), 100)))
    ]
    return sample_files.pdf(*(lines[at : at + 42] for at in range(0, len(lines), 42)))


FILES = {
    "pdf": _pdf,
    "docx": lambda scale: sample_files.docx(
        *(part for title, text in _sections(scale) for part in (f"# {title}", text))
    ),
    "pptx": lambda scale: sample_files.pptx(*_sections(scale)),
    "html": lambda scale: "".join(
        f"<h2>{title}</h2><p>{text}</p>" for title, text in _sections(scale)
    ).encode(),
    "xlsx": lambda scale: sample_files.xlsx({"Orders": _rows(300 * scale)}),
    "csv": lambda scale: "".join(f'{a},{b},"{c}"\n' for a, b, c in _rows(300 * scale)).encode(),
    "json": lambda scale: json.dumps([{a: [b, c]} for a, b, c in _rows(300 * scale)]).encode(),
    "py": lambda scale: "".join(
        f"def step_{n}(order):\n    return order.note({said['content']!r})\n\n\n"
        for n, said in enumerate(_messages(200 * scale))
    ).encode(),
}


def _add_file(suffix, engine, scale, folder):
    (file := folder / f"sample.{suffix}").write_bytes(FILES[suffix](scale))
    return partial(engine.documents.add_file, file)


def _add_folder(engine, scale, folder):
    for number, text in enumerate(_paragraphs(20 * scale)):
        (folder / f"{number}.md").write_text(text, encoding="utf-8")
    return partial(engine.documents.add_folder, folder)


def _import(alike, engine, scale, folder):
    user = f"imported-{next(_numbers)}"
    chats = [_messages(2)] * 20 * scale if alike else [_messages(20) for _ in range(10 * scale)]
    lines = (json.dumps({"user": user, "messages": messages}) for messages in chats)
    (file := folder / "chats.jsonl").write_text("\n".join(lines))

    def call():
        if error := import_file(engine, file, Options()).error:
            raise RuntimeError(error)

    return call


def _load(engine, scale, _):
    user, file = f"moved-{next(_numbers)}", io.BytesIO()
    engine.session(user, user=user).extend(_messages(100 * scale))
    engine.archive.export(file, user=user)
    engine.forget(user=user)
    return partial(engine.archive.load, file)


CASES = {
    "add(), 5,000 English characters": partial(_add, "en"),
    "add(), 5,000 Chinese characters": partial(_add, "zh"),
    "extend(), 50 messages": _extend,
    "context(), an input of 5,000 English characters": partial(_long_input, "en"),
    "context(), an input of 5,000 Chinese characters": partial(_long_input, "zh"),
    "context(), a budget of 2,000 tokens filled with history": _large_budget,
    "context() with a language model, 30 messages and 2,000 tokens": _with_model,
    "tools.record(), 200 rows": _record,
    "add_text(), 20,000 English characters": partial(_add_text, "en"),
    "add_text(), 20,000 Chinese characters": partial(_add_text, "zh"),
    **{f"add_file(), about 20,000 characters of {s}": partial(_add_file, s) for s in FILES},
    "add_folder(), 20 files": _add_folder,
    "Importing 10 conversations of 20 messages": partial(_import, False),
    "Importing 20 copies of a short conversation": partial(_import, True),
    "Importing an export of 100 messages": _load,
}


def run():
    data.cache_model()
    header("Usual input / ten times larger (ms)", "Library", "HTTP")
    with StandInModel() as model:
        model.reply = _reply
        for name, case in CASES.items():
            settings = {"llm_url": model.url} if case is _with_model else {}
            only_reads = name.startswith("context()")
            row(name, *(_timed(case, way, settings, only_reads) for way in (_library, _http)))
    copies = [_copies(scale) for scale in SCALES]
    for name, figures in zip(("backup()", "restore()"), zip(*copies, strict=True), strict=True):
        row(f"{name}, 100 messages and 5,000 characters of documents", pair(figures), "")


def _reply(request):
    wants_json = "JSON" in request["messages"][0]["content"]
    return '{"facts": [], "conflict": false}' if wants_json else "They talked."


def _library(stack, folder, settings):
    return stack.enter_context(Engine.open(folder, **settings))


def _http(stack, folder, settings):
    variables = {f"CONTEXTMODE_{name.upper()}": value for name, value in settings.items()}
    return stack.enter_context(Client(stack.enter_context(data.serving(folder, **variables))))


def _timed(case, way, settings, only_reads):
    with ExitStack() as stack:
        engine = way(stack, _folder(stack), settings)
        figures = []
        for scale in SCALES:
            # A second large write would be timed against the background work of the first.
            repeats = REPEATS if scale == 1 or only_reads else 1
            calls = [case(engine, scale, _folder(stack)) for _ in range(repeats)]
            engine.settle()
            figures.append(p50(milliseconds(lambda call: call(), calls)))
        return pair(figures)


def _copies(scale):
    with ExitStack() as stack:
        store, files = _folder(stack), [_folder(stack) / "backup" for _ in range(REPEATS)]
        with Engine.open(store) as engine:
            for _ in range(scale):
                _new_session(engine).extend(_messages(100))
                engine.documents.add_text(_text(10))
            engine.settle()
        calls = (partial(backup, store), lambda file: restore(file.with_name("restored"), file))
        return [p50(milliseconds(call, files)) for call in calls]


def _folder(stack):
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))
