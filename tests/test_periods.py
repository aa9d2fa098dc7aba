from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from contextmode.memory.recall.periods import period_named

WEDNESDAY = datetime(2024, 5, 15, 9, tzinfo=UTC)


def first_and_last(text):
    start, end, *_ = period_named(text, WEDNESDAY)
    return [str(datetime.fromtimestamp(at, UTC).date()) for at in (start, end - 1)]


@pytest.mark.parametrize(
    ("wordings", "first", "last"),
    [
        ("on 3 June, 2021|June 3rd 2021|2021-06-03|2021年6月3日", "2021-06-03", "2021-06-03"),
        ("on May 2|the 2nd of May|5月2号|五月二日", "2024-05-02", "2024-05-02"),
        ("on Dec. 25|12月25日|去年12月25日", "2023-12-25", "2023-12-25"),
        ("December 2021|2021年12月", "2021-12-01", "2021-12-31"),
        ("in February|last February|2月|今年二月", "2024-02-01", "2024-02-29"),
        ("last May|去年5月", "2023-05-01", "2023-05-31"),
        ("Yesterday|last night|昨天", "2024-05-14", "2024-05-14"),
        ("two days ago|the day before yesterday|前天|两天前", "2024-05-13", "2024-05-13"),
        ("last week|上周|上个星期", "2024-05-06", "2024-05-12"),
        ("this week|本周", "2024-05-13", "2024-05-19"),
        ("last Wednesday|上周三", "2024-05-08", "2024-05-08"),
        ("last weekend|上周末", "2024-05-11", "2024-05-12"),
        ("last month|上个月", "2024-04-01", "2024-04-30"),
        ("last year|去年", "2023-01-01", "2023-12-31"),
        ("two weeks ago|两周前", "2024-04-28", "2024-05-04"),
        ("a few days ago|几天前", "2024-05-11", "2024-05-13"),
        ("in the past three weeks|最近三周", "2024-04-24", "2024-05-15"),
        ("over the past month|in the last month|过去一个月", "2024-04-15", "2024-05-15"),
    ],
)
def test_the_days_that_a_question_names(wordings, first, last):
    for wording in wordings.split("|"):
        text = f"What happened {wording}?" if wording.isascii() else f"{wording}说了什么？"
        assert first_and_last(text) == [first, last], wording


def cases(table):
    rows = (line.split(maxsplit=2) for line in table.strip().splitlines())
    return [(text, first, last) for first, last, texts in rows for text in texts.split("|")]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    cases("""
    2024-05-15 2024-05-15 What did I order today?|Remind me what you said this morning
    2024-05-15 2024-05-15 Today, what did we agree?|Can you find my ticket from earlier today?
    2024-05-15 2024-05-15 今天早上说的订单|我今天问过什么|今天我们聊了哪些
    2024-05-14 2024-05-14 Can you ship today what I ordered yesterday?|昨天买的今天能到吗
    2024-05-13 2024-05-13 What did I say on Monday?|周一买的耳机|这周一下的单|前天天气不好
    2024-05-13 2024-05-13 I spoke to Jan 2 days ago|我想问下前天的订单|我要两天前的账单
    2024-05-12 2024-05-12 大前天买的东西|上周天买的|上个礼拜日的订单
    2024-05-08 2024-05-14 前几天买的耳机|我前两天说的问题|The lamp I mentioned the other day
    2024-05-06 2024-05-12 我上周一直登录不上|上周一共下了几单|上周一起买的|上周两个订单到哪了
    2024-05-06 2024-05-12 上周三个包裹|上周天气不好|上个礼拜的订单|上周五件衣服|上周日程
    2024-05-06 2024-05-12 Move the flight I booked last week to June 3|把上周订的票改到6月3号
    2024-05-06 2024-05-06 上周一下午的订单|上周一买的|I called on Monday last week
    2024-04-29 2024-05-05 It came the week before last|上上周的账单
    2024-05-03 2024-05-03 On 3 May I ordered a lamp|what did i buy on 3 may|my May 3 order
    2024-05-03 2024-05-03 Will you refund my order from May 3?|５月３号的订单能退吗
    2024-04-15 2024-04-15 上个月15号的订单|the charge on the 15th of last month
    2024-04-01 2024-04-30 Resend my last month's invoice|In April 2 parcels went missing
    2024-04-01 2024-05-15 It has been slow since last month|Broken since April|上个月以来的订单
    2023-03-01 2023-03-31 in March last year|March of last year|last year in March|去年的3月
    2023-11-01 2023-11-30 十一月的账单|What did I buy in November?
    """),
)
def test_days_in_a_support_chat(text, first, last):
    assert first_and_last(text) == [first, last]


@pytest.mark.parametrize(
    "texts",
    [
        # Words that only look like a date
        "This one may be broken|Size 10 may be too small|Order 12 may have been lost",
        "The 2nd may work|Logging in may fail|May 2 people share a room?|ITEM 4 MAY ARRIVE LATE",
        "I write on behalf of June|It is in April's name|firmware 2024.1.5 crashes",
        "Ticket 2024-03-12-0042|发货前天气|我买的3月卡|马上周末了|一周三次够吗|如今天气热了",
        # The end or the length of something else
        "What is the last day for returns?|It is my last week at work|the last night of our stay",
        "Will the battery last 3 days?|Is it free in the last two weeks of the trial?",
        "出发前两天可以退吗|前两天免费吗|请在3天前通知我|等了将近三天",
        # Days to come, and targets
        "Can I move my flight to June 3?|My renewal in June|I booked a room on June 3",
        "You moved my delivery to May 3|I made a reservation for 2 May|It is due on May 10",
        "I will travel in March|My card expires in January|Is it open in October?",
        "in March next year|Does it launch on 2025-01-10?|我想改到6月3号|已经推迟到5月10号",
        "明年3月到期|下个月3号发货|6月3号的航班|3月我打算去日本|5月10号之前能退吗",
        "I booked a table on Saturday|I asked for delivery on Friday|before March 2024|每年3月扣款",
        # The present, without a look back
        "How can I help you today?|Can you ship it today?|Are you closed today?",
        "I ordered a lamp and need it today|I was told it arrives on Monday|Any deals this week?",
        "Will it be delivered this morning?|I was wondering if you are open on Friday",
        "Can it come on May 15?|I wanted it shipped today|What did the Black Friday deal cover?",
        "今天天气怎么样|我买的耳机今天能到吗|今天下单的话几天到|这两天能发货吗|周一上班吗",
        "这个月有什么活动|下周一可以送吗|今天太热了|今天发不了吗|今天吃什么好的",
        "Can I start a chat today?",
    ],
)
def test_ordinary_wording_names_no_days(texts):
    assert [text for text in texts.split("|") if period_named(text, WEDNESDAY)] == []


@pytest.mark.parametrize(
    "text",
    [
        "May I ask about the market?",
        "What did April decide?",
        "Is order 12 in Marseille?",
        "Was it 2023-13-45?",
        "我以前天天跑步",
        "晚上月亮很圆",
        "要等3个月吗",
    ],
)
def test_other_words_name_no_days(text):
    assert period_named(text, WEDNESDAY) is None


def test_days_before_the_calendar_are_none():
    assert period_named("last week, or 999 years ago", datetime.min.replace(tzinfo=UTC)) is None


def moments(*written):
    return tuple(datetime.fromisoformat(moment).timestamp() for moment in written)


def test_days_are_those_of_the_callers_zone():
    now = datetime.fromisoformat("2024-05-15T07:00+08:00")  # still the 14th in UTC
    day = moments("2024-05-14T00:00+08:00", "2024-05-15T00:00+08:00")
    assert period_named("昨天说的订单", now) == day + day


def test_a_day_on_which_the_clocks_change_keeps_its_midnights():
    now = datetime(2024, 3, 11, 9, tzinfo=ZoneInfo("America/New_York"))
    day = moments("2024-03-10T00:00-05:00", "2024-03-11T00:00-04:00")
    assert period_named("What did I say yesterday?", now) == day + day


@pytest.mark.parametrize("wording", ["yesterday", "last week", "last month", "on 3 March"])
@pytest.mark.parametrize("hour", [0, 7, 8, 12, 15, 23])
@pytest.mark.parametrize("day", ["2024-03-31", "2024-04-01"])
def test_in_utc_the_outer_bounds_are_those_of_every_likely_zone(wording, hour, day):
    text, now = f"What did I say {wording}?", datetime.fromisoformat(f"{day}T{hour:02}:00Z")
    zones = [timezone(timedelta(minutes=minutes)) for minutes in range(-8 * 60, 9 * 60 + 1, 15)]
    periods = [period_named(text, now.astimezone(zone)) for zone in zones]
    period = period_named(text, now)
    assert 0 <= min(there.start for there in periods) - period.earliest <= 15 * 60
    assert period.latest == max(there.end for there in periods)


@pytest.mark.parametrize("hours", [-12, 0, 14])
def test_the_ends_of_the_calendar_do_not_overflow(hours):
    zone = timezone(timedelta(hours=hours))
    for now in (datetime(1, 1, 2, tzinfo=zone), datetime(9999, 12, 31, 23, tzinfo=zone)):
        period = period_named("What did I say yesterday?", now)
        assert period.earliest <= period.start < period.end <= period.latest
        assert period.end == now.replace(hour=0).timestamp()
