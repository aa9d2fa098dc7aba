"""A small store with something of every kind, and all that its callers can see of it."""

import json
from dataclasses import asdict, replace

from support import say, tool_call

from contextmode import Policy
from contextmode.relay.request import ChatRequest

NOW = "2025-06-01T00:00Z"
BY_MODEL = "The user keeps a violin in locker 5821."
BILLING = "def total(lines):\n    return sum(lines)\n\n\ndef refund(order):\n    return {}\n"
USERS = ("ana", "李雷", "ben", "cleo")
QUESTIONS = ("Which order arrived broken?", "我的订单什么时候到？", "Where is my violin?", "refund")


def model_reply(request):
    summarising = request["messages"][0]["content"].startswith("Summarise")
    return BY_MODEL if summarising else json.dumps({"facts": [], "conflict": False})


def fill(engine, folder):
    engine.facts.sync("cleo", {"membership": "gold", "location": "Ghent"}, at="2025-02-01")
    _conversations(engine)
    _agents(engine)
    _facts(engine)
    _documents(engine, folder)
    engine.settle()


def _conversations(engine):
    ticket = engine.session("ticket-7", user="ana", policy=Policy(system="Be brief."), group="desk")
    ticket.add("system", "Never promise a delivery date.", at="2025-03-01")
    say(
        ticket,
        "My name is Ana. My order A-1042 arrived broken, and I am allergic to peanuts.",
        "I am sorry. A new lamp will be sent on Friday.",
        at="2025-03-01T09:30Z",
        metadata={"channel": "chat", "price": 35.0},
    )
    ticket.add("user", "Leave parcels at the blue gate.\u2028Ring twice.", pinned=True, id="gate")
    relevance = {"relevance": 0.7}
    ticket.add("system", "Lamps ship in foam.", type="retrieved_doc", metadata=relevance)
    ticket.add("assistant", audio={"id": "clip-1"})
    chinese = engine.session("工单/8", user="李雷")
    say(
        chinese,
        "我叫李雷，住在杭州。订单B-2077还没到。",
        "订单B-2077预计周五送达。",
        at="2025-03-02",
    )
    locker = engine.session("locker", user="ana")
    say(locker, "My locker number is 5821, and I keep a violin there.", "Noted.", at="2025-03-03")
    say(engine.session("visitor"), "I live in Porto. Do you sell kettles?", "We do.")
    engine.session("unused", user="ben")
    for question in "I live in Lisbon.", "I live in Leeds.":  # the second is an edit of the first
        turns = ("Hello, I need some help with a kettle.", "Of course.", question)
        roles = ("user", "assistant", "user")
        sent = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]
        exchange = engine.relay.prepare(ChatRequest(messages=sent, user="ben", session="edited"))
        engine.relay.record_reply(exchange, {"content": "Thank you."})
    engine.settle()
    chinese.end()
    locker.end()


def _agents(engine):
    agent = engine.session("picker", user="ben", group="desk")
    agent.add("assistant", tool_calls=[tool_call("call-1", "stock", item="lamp")])
    agent.add("tool", {"left": 3}, tool_call_id="call-1")
    agent.add("tool", "A result of no known tool.")
    agent.tools.record("stock", {"item": "lamp"}, {"left": 2}, task="resend", id="again")
    engine.session("ticket-7").tools.record("label", {}, reason="the printer is off", task="resend")
    agent.tools.result("again")
    desk = engine.group("desk")
    desk.set("address", "the blue gate", by="ticket-7")
    desk.set("address", "the depot", by="picker", based_on=0)
    desk.set("budget", 35.0, by="ana")
    desk.set("draft", ["one"])
    desk.set("draft", None)


def _facts(engine):
    facts = engine.facts
    facts.add("membership", "diamond", user="ana", at="2025-03-04")
    facts.add("membership", "silver", user="ana", source="crm", at="2025-03-04")
    facts.resolve("membership", "silver", user="ana")
    facts.add("membership", "diamond", user="cleo", at="2025-03-05")
    for size in 38, 39, 38:  # at one time, so that only their order tells which holds
        facts.add("shoe_size", size, user="ben", at="2025-03-06")
    facts.pin("allergy", user="ana")
    facts.note("Collects old maps.", user="ana", expires_at="2100-01-01", half_life_days=30)
    facts.add("newsletter", False, user="李雷")
    facts.retract("newsletter", user="李雷")
    facts.add("status", "packed", subject="order:A-1042", source="crm", session="ticket-7")
    facts.add("status", "lost", subject="order:A-1042", source="staff")


def _documents(engine, folder):
    documents = engine.documents
    returns = "# Returns\n\nBroken goods get a refund within 30 days.\n\n"
    returns += "# 退货\n\n商品破损可在三十天内退款。"
    documents.add_text(returns, id="returns", title="Handbook", metadata={"year": 2025})
    documents.add_text("The violin is insured until May.", id="cover", user="ana")
    documents.add_text("The viola is on loan.", id="cover", user="ANA")
    for result in "0", "total(order)":
        (folder / "billing.py").write_text(BILLING.format(result))
        documents.add_file(folder / "billing.py", id="billing.py")


def seen(engine):
    """Facts are without their ids, which a store gives out itself."""
    infos = engine.sessions()
    view = {"sessions": infos, "sources": engine.sources(), "desk": engine.group("desk").entries()}
    view["conflicts"] = [_without_ids(asdict(conflict)) for conflict in engine.conflicts()]
    view["order"] = _facts_of(engine.facts.history(subject="order:A-1042"))
    view["documents"] = [engine.documents.list(user=user) for user in (None, "ana", "ANA")]
    for user in USERS:
        view[user] = _facts_of(engine.facts.history(user=user)), engine.profile(user).values
        for question in QUESTIONS:
            hits = engine.search(question, user=user, collection="default", at=NOW, limit=50)
            view[user, question] = [(hit.kind, hit.text, round(hit.score, 3)) for hit in hits]
    for info in infos:
        chat = engine.session(info.id)
        view[info.id] = chat.events(abandoned=True), chat.summaries(), chat.policy
        view[info.id, "runs"] = chat.tools.runs(), chat.tools.find("stock", {"item": "lamp"})
        for question in QUESTIONS:
            view[info.id, question] = chat.preview(question, at=NOW).messages
    return view


def _facts_of(facts):
    return [replace(fact, id="") for fact in facts]


def _without_ids(value):
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items() if key != "id"}
    return [_without_ids(item) for item in value] if isinstance(value, list | tuple) else value
