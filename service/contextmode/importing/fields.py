"""What other systems call a message's fields, its roles and its times."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from contextmode.errors import InvalidInputError
from contextmode.retrieval.terms import fold

_SPEAKER = "speaker sender author from who 说话人 发言人 发送者 发送人 发送方"
# Where a record has several names of one field, the first of these counts.
_NAMES = {
    "role": f"role sendertype authortype speakerrole 角色 身份 {_SPEAKER}",
    "name": f"name {_SPEAKER}",
    "content": "content text message body utterance msg messagetext value 内容 消息 消息内容 文本",
    "at": "at timestamp createdat createtime created sentat datetime ts 时间戳 发送时间 创建时间",
    "date": "date day 日期",
    "time": "time 时间",
    "user": "userid customerid user customer 用户id 客户id 用户 客户",
    "session": "sessionid session conversationid conversation chatid threadid ticketid ticket "
    "会话id 会话 对话id 工单号",
}
_ROLE_WORDS = {
    "user": "user customer human client visitor caller guest 用户 客户 顾客 访客 买家",
    "assistant": "assistant agent bot chatbot ai gpt chatgpt model support operator staff "
    "客服 人工客服 助手 机器人 坐席 卖家",
    "system": "system 系统",
    "developer": "developer",
    "tool": "tool 工具",
    "function": "function",
}
_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}

_UNIX = re.compile(r"(\d{9,10})(\.\d+)?|(\d{12,13})(\.\d+)?")
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?![\d:])")


@dataclass(frozen=True, slots=True)
class Options:
    """What a file does not say itself."""

    format: str | None = None
    user: str | None = None
    session: str | None = None
    date_order: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", fold(name))


def names_a_message(names: Iterable[str]) -> bool:
    return {"role", "content"} <= known(dict.fromkeys(names, True)).keys()


def known(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that a record has, under our names."""
    plain = {_plain(name): value for name, value in fields.items()}
    found = {ours: [n for n in names.split() if n in plain] for ours, names in _NAMES.items()}
    found["name"] = [name for name in found["name"] if name not in found["role"][:1]]
    return {ours: plain[names[0]] for ours, names in found.items() if names}


def role_of(word: object, options: Options) -> str:
    given = {fold(speaker).strip(): role for speaker, role in options.roles.items()}
    if role := _ROLES.get(_plain(given.get(fold(str(word)).strip(), str(word)))):
        return role
    if not word:
        raise InvalidInputError("role: is required")
    raise InvalidInputError(
        f"role: {word!r:.60} is unknown; say who it is with --role NAME=user or NAME=assistant"
    )


def time_in(fields: Mapping[str, Any], options: Options) -> datetime | None:
    """Of fields under our names, which may hold the date and the time of day apart."""
    apart = " ".join(str(fields[name]) for name in ("date", "time") if fields.get(name))
    return time_of(fields.get("at") or apart, options)


def time_of(value: object, options: Options) -> datetime | None:
    if not value:
        return None
    text = str(value).strip()
    try:
        if unix := _UNIX.fullmatch(text):
            return datetime.fromtimestamp(float(text) / (1 if unix[1] else 1000), UTC)
        at = _parse(_NUMERIC_DATE.sub(lambda day: _iso(day, options.date_order), text, count=1))
        if at:
            return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except InvalidInputError:
        raise
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(
        f"time: {text!r:.60} is not a date such as 2025-03-01 09:30, or Unix seconds or "
        "milliseconds"
    )


def _iso(day: re.Match[str], order: str | None) -> str:
    orders = ["ymd"] if len(day[1]) == 4 else [order] if order else ["dmy", "mdy", "ymd"]
    readings = set()
    for each in orders:
        parts = dict(zip(each, day.group(1, 3, 4), strict=True))
        with suppress(ValueError):
            year = "%Y" if len(parts["y"]) == 4 else "%y"
            text = "{y} {m} {d} Z".format(**parts)
            readings.add(datetime.strptime(text, f"{year} %m %d %z").date())
    if len(readings) > 1:
        raise InvalidInputError(f"time: {day[0]} is ambiguous; give --date-order dmy, mdy or ymd")
    (only,) = readings  # a ValueError if there is no such day
    return only.isoformat()


def _parse(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(text) > 80 or re.fullmatch(r"[\d.,eE+-]+", text):  # a number, in no unit that we know
        return None
    import dateparser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    at: datetime | None = dateparser.parse(text, languages=["en", "zh"], settings=settings)
    return at
