from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from contextmode.memory.recall.periods import period_named

WEDNESDAY = datetime(2024, 5, 15, 9, tzinfo=UTC)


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
        start, end, *_ = period_named(f"What happened {wording}?", WEDNESDAY)
        days = [str(datetime.fromtimestamp(at, UTC).date()) for at in (start, end - 1)]
        assert days == [first, last], wording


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
