import pytest

from contextmode.memory.language.fields import Fields, FieldSpec
from contextmode.retrieval.errors import InvalidInputError

BUILT_IN = Fields({})


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        ("temperature", "35", "35.0"),
        ("price", "1,200.50", "1200.5"),
        ("city", "ＯＳＬＯ ", "oslo"),
        ("order_id", "#ab-17", "AB-17"),
        ("phone", "+86 138-0000-1111", "13800001111"),
        ("phone", "0086 13800001111", "138 0000 1111"),
        ("phone", "+1 (415) 555-0132", "415.555.0132"),
        ("phone", "1-415-555-0132", "4155550132"),
        ("phone", "+44 (0)7700 900123", "07700 900123"),
        ("membership", "钻石会员", "Diamond"),
        ("contact_channel", "短信", "Text"),
    ],
)
def test_spellings_of_one_value_agree(key, one, other):
    assert BUILT_IN.normal(key, one) == BUILT_IN.normal(key, other)


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        ("phone", "+1 415 555 0132", "+44 415 555 0132"),
        ("phone", "415 555 0132 ext 1", "415 555 0132 ext 2"),
        ("zip", "01234", "1234"),
        ("count", "100", "1"),
        ("serial", "12345678901234567890", "12345678901234567891"),
    ],
)
def test_different_values_stay_apart(key, one, other):
    assert BUILT_IN.normal(key, one) != BUILT_IN.normal(key, other)


def test_an_unknown_key_has_one_value_and_the_system_decides():
    spec = BUILT_IN.spec("weather")
    assert (spec.many, spec.authority) == (False, "system")


def test_any_tier_is_allowed_but_only_three_channels():
    BUILT_IN.check("membership", "Obsidian II")
    BUILT_IN.check("contact_channel", "邮件")
    with pytest.raises(InvalidInputError, match="contact_channel: must be one of sms, email"):
        BUILT_IN.check("contact_channel", "pigeon")


def test_a_declared_built_in_field_overrides_only_what_it_sets():
    fields = Fields({"membership": FieldSpec(choices=["gold", "jade"])})
    assert fields.spec("membership").authority == "system"
    assert fields.normal("membership", "金卡") == "gold"
    with pytest.raises(InvalidInputError, match="membership"):
        fields.check("membership", "silver")


def test_a_pattern_must_match_the_whole_value():
    fields = Fields({"locker": FieldSpec(pattern=r"L\d{3}")})
    fields.check("locker", "ｌ１２３")
    with pytest.raises(InvalidInputError, match="locker: must match"):
        fields.check("locker", "L1234")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"pattern": "[a-"}, "pattern: .* is not a usable pattern"),
        ({"choices": {"a": ["x"], "b": ["X"]}}, "'X' names both 'a' and 'b'"),
        ({"choices": "gold"}, "choices: must be a list"),
        ({"authority": "boss"}, "authority"),
    ],
)
def test_a_bad_declaration_names_its_fault(spec, message):
    with pytest.raises(InvalidInputError, match=message):
        FieldSpec(**spec)
