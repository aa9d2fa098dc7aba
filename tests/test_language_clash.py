import pytest

from contextmode.memory.language.clash import clash


@pytest.mark.parametrize(
    ("one", "other", "reason"),
    [
        ("Bikes can be returned within 30 days.", "Return bikes within two weeks.", "duration"),
        ("Welcome! The late fee is $15. Pay online.", "The late fee is 25 dollars.", "amount"),
        ("Gift wrapping is free.", "Gift wrapping costs €3.", "amount"),
        ("Reminders go out by SMS.", "No texts, please.", "polarity"),
        ("Gift cards are refundable.", "Gift cards are not refundable.", "polarity"),
        ("Deposits are refundable.", "Deposits are non-refundable.", "polarity"),
        ("Members pay $5 for parking.", "Non-members pay $9 for parking.", None),
        ("押金在七个工作日内退还。", "押金在１５天内退还。", "duration"),
        ("开卡费为二十五元。", "开卡费为30元。", "amount"),
        ("礼品卡可以转让。", "礼品卡不可转让。", "polarity"),
        ("The warranty lasts one year.", "The warranty lasts 12 months.", None),
        ("Repairs take 3-5 days.", "Repairs take 4 days.", None),
        ("Express shipping costs $12.", "Standard shipping costs $4.", None),
        ("Wool coats ship in 2 days.", "Leather coats ship in 9 days.", None),
        ("Bikes can be returned within 30 days.", "I bought the bike 10 days ago.", None),
        ("Bikes can be returned within 30 days.", "No bike returns after 30 days.", None),
        ("Reminders go out by SMS.", "I didn't get the SMS reminder.", None),
        ("Gift cards are not refundable.", "Are gift cards refundable?", None),
        ("We never send texts.", "No texts, please.", None),
        ("开卡费为一百二十元。", "开卡费为120元。", None),
        ("冰箱保修三年。", "耳机保修一年。", None),
        ("The sauna closes at 9pm.", "The sauna closes at 7:30 pm.", "duration"),
        ("Backups are kept forever.", "Backups are deleted after 30 days.", "duration"),
        ("Staff may share a guest's room number.", "Never reveal a room number.", "polarity"),
        ("骑手到达后会按门铃。", "孩子在睡觉，别按门铃。", "polarity"),
        ("Skates are allowed in the park.", "Skates are not allowed in the museum.", None),
        ("The sauna closes at 9pm.", "On Sundays the sauna closes at 5pm.", None),
        ("In 2019 the locker fee was $3.", "The locker fee is $5.", None),
        ("You can opt out of reminders.", "No reminders, please.", None),
        ("", "", None),
    ],
)
def test_only_plain_differences_on_one_subject_clash(one, other, reason):
    assert clash(one, other) == reason
    assert clash(other, one) == reason


def test_a_passage_agrees_with_itself():
    passage = "Refunds take 5 days. Refunds abroad take 20 days. Tips are not refunded."
    assert clash(passage, passage) is None
