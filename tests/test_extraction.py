"""What turns do to a profile, through the engine and the real tagger."""

import uuid
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import say

from contextmode import Engine
from contextmode.memory.language.labels import examples

FIELDS = {
    "plan": {"choices": {"pro": {"en": ["professional"], "zh": ["专业版"]}, "lite": []}},
    "locker": {"pattern": r"^\d{4}$", "cues": {"zh": ["柜号"]}},
    "badge": {"pattern": r"BG-(?P<serial>\d{5})"},
    "shoe_size": {"cues": ["鞋码"]},
    "order_id": {"pattern": r"[A-Z]{3}/\d{2}"},
}


def profile_after(engine, *turns, **options):
    user = uuid.uuid4().hex
    chat = engine.session(user, user=user)
    say(chat, *turns, **options)
    chat.end()
    return engine.profile(user)


def values_after(engine, dialogue, notes=False):
    """The fields, or else the notes, after turns written as "user | assistant | user"."""
    facts = profile_after(engine, *dialogue.split(" | ")).facts
    if notes:
        return {fact.value for fact in facts if fact.key == "note"}
    return {f"{fact.key}={fact.value}" for fact in facts if fact.key != "note"}


def cases(*tables):
    rows = (line.split("=>") for table in tables for line in table.strip().splitlines())
    return [(said.strip(), set(filter(None, held.strip().split("; ")))) for said, held in rows]


STATED = """
    I'm Dana Okoro and I live in Oslo => name=Dana Okoro; city=Oslo
    Reach me on +44 7700 900321 or at jo@example.com => phone=+44 7700 900321; email=jo@example.com
    Where are orders QT-3001 and QT-3002? => order_id=QT-3001; order_id=QT-3002
    I'm a silver member, how do I get to gold? => membership=silver
    I'm allergic to kiwi and tree nuts => allergy=kiwi; allergy=tree nuts
    If anything changes, text me. => contact_channel=sms
    The lamp flickers. I'd like a refund. => request=I'd like a refund
    我叫周晓彤，手机１３７００００１２３４ => name=周晓彤; phone=１３７００００１２３４
    我老家在长沙，现在住武汉 => city=武汉
    地址是杭州市西湖区文三路90号3幢201 => address=杭州市西湖区文三路90号3幢201
    我是钻石会员，我要退货 => membership=钻石; request=我要退货
"""
ANSWERED = """
    hi | May I have your name? | Li Wei, thanks => name=Li Wei
    hi | May I have your name? | why do you need that =>
    hi | Any allergies? | yeah, dairy and soy => allergy=dairy; allergy=soy
    hi | Any allergies? | none that I know of =>
    hi | What is the order number? | 5520913 => order_id=5520913
    hi | How many screws? | 5520913 =>
    hi | You're in Chicago, right? | nope, Milwaukee => city=Milwaukee
    hi | I have you down in Chicago. | ok =>
    你好 | 请问怎么称呼？ | 免贵姓陈，陈静 => name=陈静
    你好 | 请问有什么过敏的吗 | 没有 =>
"""
CHANGED = """
    I live in Leeds | Noted. | I moved to Graz => city=Graz
    I live in Perth | Noted. | I left Perth last year =>
    order #55120 | I can't find it. | oh it's 55210 => order_id=55210
    It's order 77120, not 77210 => order_id=77120
    I'm allergic to nuts and eggs | Noted. | I'm not allergic to nuts after all => allergy=eggs
    I prefer texts | Noted. | no more texts =>
    my cell is 415-555-0188 | Noted. | typo, the last digit is 7 =>
    I live at 8 Mill Lane | Noted. | please wipe my address from your system =>
    I want a refund | On it. | never mind =>
    我叫王小明 | 好的王小明 | 打错了，是王晓明 => name=王晓明
    我对海鲜和芒果过敏 | 好的 | 复查了，我对芒果不过敏 => allergy=海鲜
    有事发短信给我 | 好 | 短信太多了，以后改邮件吧 => contact_channel=email
    邮箱a1@example.com，手机13800001111 | 好 | 手机号别存了 => email=a1@example.com
"""
UNCHANGED = """
    I live in Leeds | Noted. | the parcel was moved to Derby => city=Leeds
    I live in Leeds | Noted. | my brother moved to Derby => city=Leeds
    order ZX-2001 | Noted. | remove the socks from order ZX-2001 => order_id=ZX-2001
    order ZX-2001 | Noted. | wrong size in order ZX-2044 => order_id=ZX-2001; order_id=ZX-2044
    My name is Ines | Thanks, Ines. | scratch that, the blue one => name=Ines
    I'm a silver member | Noted. | I'd love to upgrade to gold => membership=silver
    我住在成都 | 好 | 包裹现在在西安 => city=成都
    I live in New York | Ok. | I don't live in York => city=New York
    I live in Leeds | Ok. | I'm not in Leeds this week => city=Leeds
    my cell is 415-555-0188 | Ok. | My phone is dead => phone=415-555-0188
    my email is jo@example.com | Ok. | My email is not working today => email=jo@example.com
    My name is Ines | Ok. | This is Terrible. => name=Ines
    My name is Ines | What is your name? | preferably Nike => name=Ines
    I'm allergic to aspirin | Ok. | I can take any drug except aspirin => allergy=aspirin
    I'm allergic to peanuts | Ok. | Not peanuts, please => allergy=peanuts
    I'm allergic to peanuts | Ok. | Almonds instead of peanuts => allergy=peanuts
    我对花生过敏 | 好 | 麻烦把花生去掉 => allergy=花生
"""
NOT_THE_USERS = """
    It's a gift, send it to my aunt at 5 Rose Lane, Leeds =>
    If I were a platinum member, would shipping be free? =>
    My doctor thinks I'm allergic to penicillin =>
    The letter said "I am Ruth Cole, call me on 202-555-0111" =>
    Translate to French: my name is Paul =>
    The tracking number for my order is 9400111899223 =>
    I'm Furious about this =>
    我女儿对鸡蛋过敏 =>
    要是我搬到成都，运费多少 =>
    我是金卡会员吗 =>
    我叫了外卖还没到 =>
"""
AFTER_A_COMPANION = """
    My uncle needs it by Friday. Address is 6 Weir Road, Stroud =>
    My uncle needs it by Friday. My address is 6 Weir Road => address=6 Weir Road
    The courier got lost. Address is 6 Weir Road => address=6 Weir Road
    hi | What is your son's email so I can invite him? | kit@example.com =>
    这是送我舅的。地址是绍兴市越城区兰亭路4号 =>
"""
UNEXPLAINED = """
    Daytime trouble again. Contact phone: 415-555-0102 => phone=415-555-0102
    you still send mail to kit@example.com, which bounces =>
    联系电话13900001234 => phone=13900001234
    hi | Any allergies? | good question =>
    天气一冷鼻子过敏 =>
"""
REPLACED_WITHOUT_A_PHRASE = """
    My name is Mira Holt | Thanks, Mira. | sorry, Myra Holt => name=Myra Holt
    I'm a gold member | Our records say bronze. | ah, fair enough, bronze => membership=bronze
    I live in Leeds | Noted. | the new bike has comfort, grip, and speed => city=Leeds
    我叫孙磊 | 好的 | 手滑了，孙蕾 => name=孙蕾
    I'm allergic to oats and rye | Noted. | my mistake, only rye => allergy=oats; allergy=rye
    I'm allergic to oats | Noted. | typo, I wanted the egg roll => allergy=oats
"""
STALE = """
    I live at 27 Mill Lane | Saved. | it's 29 not 27 =>
    my email is bakre@example.com | Saved. | typo: baker =>
    I'm a gold member | Thanks. | why was I demoted to bronze? => membership=gold
    我住在成都 | 好 | 跳槽来武汉啦 => city=成都
    my cell is 415-555-0188 | Saved. | hmm better take that off the file =>
    I'm Ines and I live in Porto | Hello! | erase everything you know about me =>
    I'm a gold member | Thanks. | I changed to the silver frame => membership=gold
    我住在成都 | 好 | 车票改成去武汉的 => city=成都
    my cell is 415-555-0188 | The mug is in your basket. | remove that => phone=415-555-0188
    I'm Ines | Hello! | how do I delete all my details? => name=Ines
"""
TAKEN_BACK = """
    I'm Ines, my cell is 415-555-0188 | Saved. | that's my son's, not mine => name=Ines
    I'm allergic to figs | Noted. | scratch that => allergy=figs
    my cell is 415-555-0188, email jo@example.com | Saved. | please erase both =>
    I'm a silver member | Welcome back. | well, it lapsed in May =>
    我住在成都 | 好 | 我对芒果过敏 | 好 | 刚才那个不算 => city=成都; allergy=芒果
    我叫孙磊，地址绍兴市越城区兰亭路4号 | 好 | 刚留的地址作废 => name=孙磊
    I'm a silver member | Welcome back. | my voucher expired => membership=silver
    I live in Oslo | Noted. | scratch that, make it Friday => city=Oslo
    I live in Oslo | Noted. | can I take that back to the shop? => city=Oslo
    I live in Oslo | Noted. | don't forget what I said => city=Oslo
    I live in Oslo | Hi. | a mug | Added. | a cup | Added. | scratch that => city=Oslo
"""
MENDED = """
    I'm Carin Moss | How can I help? | *Karin Moss => name=Karin Moss
    I'm Ines and I live in Linz | Noted. | sorry, I meant Graz => name=Ines; city=Graz
    I'm Ines, my email is jo@exampel.org | Saved. | *example.org => name=Ines
    I'm allergic to figs | Noted. | I meant kiwi => allergy=figs
    我住在成都 | 有什么可以帮您 | 打错了，是重庆 => city=重庆
    我是张海 | 张海您好 | 打错了，是章海 => name=章海
    My order number is 5520913 | Noted. | Typo, the last digit is 7 =>
    order 5520913 | I can't find it. | it ends in 7 =>
    order 5520913 | Noted. | 5520917, I mistyped the last digit => order_id=5520917
    order 5520913 | Noted. | what are the last digits of my card? => order_id=5520913
    my email is jo77@example.com | Saved. | typo, the last digit is 8 =>
    order 5520913 | Ok. | my cell is 415-555-0188 | Ok. | typo, last digit 7 => order_id=5520913
    我的订单号是5520913 | 好的 | 打错了，最后一位是7 =>
    I live in Linz | Noted. | sorry, I meant Tuesday => city=Linz
    I live in Linz | Noted. | oops, forgot the socks => city=Linz
    I'm Carin Moss | Who is it for? | Karin Moss => name=Carin Moss
"""
LABELLED = """
    Allergies: latex, sesame, eggs => allergy=latex; allergy=sesame; allergy=eggs
    Allergies: sesame, delivery on Friday => allergy=sesame
    Allergies: none =>
    My son's allergies: sesame, eggs =>
    Allergens: milk, soy =>
    过敏史：头孢、芒果 => allergy=头孢; allergy=芒果
"""
DECLARED = """
    My plan is Professional => plan=pro
    我用的是专业版 => plan=pro
    hi | Which plan do you have? | lite => plan=lite
    The pro version looks nice =>
    my locker is 5821, and I was born in 1990 => locker=5821
    柜号是5821 => locker=5821
    I have 1200 stamps =>
    I'm on pro => plan=pro
    I lost BG-20417 on the bus => badge=BG-20417
    my shoe size is 42.5, I think => shoe_size=42.5
    我的鞋码是42 => shoe_size=42
    order KLM/07 and order 123456 => order_id=KLM/07
    my shoe size is 42 | Noted. | please delete my shoe size =>
    If my plan is pro, what do I pay? =>
    my shoe size is too small =>
    我的鞋码是42 | 好的 | 不要删除我的鞋码 => shoe_size=42
    my shoe size is 42 | Noted. | For my son, shoe size is 30 => shoe_size=42
"""
ASKED_TOGETHER = """
    hi | Email and order ID? | j@example.com, 0310294856 => email=j@example.com; order_id=0310294856
    hi | Your full name or account ID? | Tom Weller => name=Tom Weller
    hi | Are you a Gold or Silver member? | silver => membership=silver
    现在申请退款了，钱退到哪里 =>
"""
PASTED = """
    Make this email more polite:\\nI am Ruth Cole from Leeds. Ring me on 202-555-0111 today. =>
    <context>My name is Ruth Cole. I live in Leeds.</context> What does it say? =>
    <context>My name is Ruth Cole.</context> <user_query>I live in Oslo</user_query> => city=Oslo
    <user_profile>My name is Ruth Cole.</user_profile> Hello =>
    ```My name is Ruth Cole``` =>
    > I'm allergic to kiwi\\nWho wrote that? =>
"""
NOTES = """
    I work at Acme. My sister works at Globex. I speak Dutch. => I work at Acme; I speak Dutch
    I work at Acme | Ok. | I also work at a food bank => I work at Acme; I also work at a food bank
    I work at Acme | Ok. | I quit my job =>
    I love olives | Ok. | Olives aren't my thing anymore =>
    I love olives | Ok. | I can't stand olives now => I can't stand olives now
    I have diabetes | Ok. | Please forget that I have diabetes =>
    I'm vegan | Ok. | I'm no longer vegan =>
    I'm vegan, can you suggest a dinner? => I'm vegan
    Always answer in metric units => Always answer in metric units
    I love that idea =>
    我喜欢吃香菜 | 好 | 我现在不喜欢香菜了 =>
    我是素食主義者 => 我是素食主義者
    Soy vegetariana desde hace diez años => Soy vegetariana desde hace diez años
    Mi paquete no ha llegado =>
"""
# The right answers, which the tagger does not give yet. Move a row up once it does.
MISTAKEN = """
    Ship it to 14 Birch Road, Apt 3, Salem => address=14 Birch Road, Apt 3, Salem
    order ZX-2001 | Noted. | I gave you the wrong number, ZX-2010 => order_id=ZX-2010
    I'm allergic to figs, sorry, I mean dates => allergy=dates
    hi | Do you prefer email or text? | the second one => contact_channel=sms
    I live at 8 Mill Lane | Noted. | can you drop it at my address => address=8 Mill Lane
    Reception phone: 415-555-0102 =>
    loop in our legal team as well, law@example.com =>
    物业电话13900001234 =>
    I live in Oslo | Hello! | I prefer texts | Anything else? | I take that back => city=Oslo
    please cancel order ZX-2001 | Done. | scratch that => order_id=ZX-2001
    I'm Carin Moss | Hello Carin. | *Karin =>
    order 5520913 | Noted. | oops, my card ends in 7 => order_id=5520913
    my cell is 415-555-0188 | Ok. | order 5520913 | Ok. | typo, last digit 7 => phone=415-555-0188
"""
TABLES = STATED, ANSWERED, CHANGED, UNCHANGED, NOT_THE_USERS
TABLES += AFTER_A_COMPANION, UNEXPLAINED, REPLACED_WITHOUT_A_PHRASE, STALE
TABLES += TAKEN_BACK, MENDED, LABELLED, ASKED_TOGETHER, PASTED


@pytest.mark.parametrize(("dialogue", "expected"), cases(*TABLES))
def test_the_current_values_after_a_dialogue(library, dialogue, expected):
    assert values_after(library, dialogue.replace("\\n", "\n")) == expected


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a known mistake of the tagger's")
@pytest.mark.parametrize(("dialogue", "expected"), cases(MISTAKEN))
def test_the_dialogues_that_are_still_misread(library, dialogue, expected):
    assert values_after(library, dialogue) == expected


@pytest.mark.parametrize(("dialogue", "expected"), cases(NOTES))
def test_the_notes_after_a_dialogue(library, dialogue, expected):
    assert values_after(library, dialogue, notes=True) == expected


@pytest.fixture(scope="module")
def with_fields(tmp_path_factory):
    with Engine.open(tmp_path_factory.mktemp("fields"), fields=FIELDS) as engine:
        yield engine


@pytest.mark.parametrize(("dialogue", "expected"), cases(DECLARED))
def test_declared_fields(with_fields, dialogue, expected):
    assert values_after(with_fields, dialogue) == expected


def test_three_details_in_one_bare_answer(library):
    details = {"name": "王小明", "phone": "13912345678", "address": "浙江省杭州市西湖区文三路100号"}
    profile = profile_after(library, "你好", "请提供姓名、电话和地址", " ".join(details.values()))
    assert {fact.key: fact.value for fact in profile.facts} == details


def test_a_refusal_is_a_negated_choice(library):
    (refusal,) = profile_after(library, "No texts, please.").denied
    assert (refusal.key, refusal.value) == ("contact_channel", "sms")


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("I started at the bakery yesterday", date(2022, 3, 9)),
        ("Two weeks ago, I moved to Graz", date(2022, 2, 24)),
        ("I moved to Graz in November", date(2021, 11, 1)),
        ("我昨天搬到了苏州", date(2022, 3, 9)),
        ("我三个月前搬到了苏州", date(2021, 12, 1)),
    ],
)
def test_dates_count_from_the_turn(library, text, day):
    (fact,) = profile_after(library, text, at="2022-03-10T09:00Z").facts
    assert fact.since.date() == day


@pytest.mark.parametrize(
    "text",
    [
        "call me on 3782 822463 10005",
        "I want to change my password to hunter2",
        "I always use PIN 4821",
        "帮我修改密码为abc12345",
    ],
)
def test_secrets_are_never_extracted(library, text):
    assert profile_after(library, text).facts == []


def test_both_ends_of_a_huge_turn_are_read(library):
    text = "My name is Ines. " + "It rained again today. " * 5000 + "I live in Porto."
    assert profile_after(library, text).values == {"name": ["Ines"], "city": ["Porto"]}


PIECES = [
    *"my name is|I live in|order|not|AB-1234|Graz|sorry|yesterday|过敏|短信|. |I love".split("|"),
    *'我对，?\n"İß (<>—;',
]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1).map(" ".join))
def test_values_are_the_users_own_words(library, text):
    profile = profile_after(library, "order AB-1243", "Your name?", text)
    for fact in profile.facts:
        assert fact.value in f"AB-1243 {text}" or fact.key == "contact_channel"


def test_every_example_is_well_formed():
    assert all(example.turns() for example in examples())
