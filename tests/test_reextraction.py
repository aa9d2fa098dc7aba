"""Stores and exports whose turns were read by the rules of release 0.1.0.

That release made the two files, which must never be made again.
"""

import gzip
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, say

from contextmode import Engine

HERE = Path(__file__).parent


@pytest.fixture
def old(tmp_path):
    store = gzip.decompress((HERE / "read_by_rules.db.gz").read_bytes())
    (tmp_path / "contextmode.db").write_bytes(store)
    return tmp_path


def sorted_values(engine, user):
    return {key: sorted(values) for key, values in engine.profile(user).values.items()}


def test_the_upgrade_restores_allergies_and_hides_secrets_unasked(old):
    with Engine.open(old) as engine:
        engine.settle()
        assert sorted_values(engine, "ana") == {
            "name": ["Terrible"],
            "allergy": ["peanuts", "penicillin"],
        }
        assert engine.profile("bo").values == {}
        prompt = engine.session("new", user="ana").context("Can I take penicillin?").text
        assert "allergy: penicillin" in prompt
        assert "outdated: allergy" not in prompt
        (hit,) = engine.search("my first car", user="di", limit=1)
        assert "first car" in hit.text
        assert "Datsun" not in hit.text


def test_an_old_export_is_reviewed_too(tmp_path, setup):
    with Engine.open(tmp_path, **setup) as engine:
        engine.archive.load(HERE / "read_by_rules.jsonl")
        engine.settle()
        assert sorted_values(engine, "ana")["allergy"] == ["peanuts", "penicillin"]


def test_the_review_rewrites_no_stored_event_even_with_masking(old):
    with Engine.open(old, masking=True) as engine:
        engine.settle()
        assert "Datsun" in engine.session("di-1").events()[0].content


def test_extracting_again_mends_the_rest_and_keeps_every_decision(old):
    command = [*COMMAND, "facts", "extract-again", "--data", old]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Profiles changed: 3.")
    with Engine.open(old) as engine:
        assert sorted_values(engine, "ana") == {
            "name": ["Ana Reyes"],
            "allergy": ["peanuts", "penicillin"],
            "city": ["Leeds"],
        }
        assert {(f.text, f.produced_by, f.pinned) for f in engine.profile("cy").facts} == {
            ("I love olives", None, True),
            ("phone: 415-555-0100", "call", False),
            ("email: cy@example.com", "tagger", False),
            ("city: Graz", None, False),
            ("membership: gold", "call", False),
        }
        assert engine.facts.extract_again().users == 0


def test_extracting_again_changes_nothing_that_was_read_rightly(engine, chat, user):
    say(chat, "I live in Leeds and I'm allergic to kiwi.", "Noted.", "I moved to Graz.")
    engine.settle()
    engine.facts.retract("allergy", "kiwi", user=user)
    before = engine.facts.history(user=user)
    assert engine.facts.extract_again(user=user).users == 0
    assert engine.facts.history(user=user) == before
    assert engine.profile(user).values == {"city": ["Graz"]}
