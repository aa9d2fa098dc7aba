from datetime import UTC, datetime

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
        start, end = period_named(f"What happened {wording}?", WEDNESDAY)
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
