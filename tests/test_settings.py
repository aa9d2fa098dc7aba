import pytest

import contextmode
from contextmode import Engine, InvalidInputError, StoreError


def test_keywords_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "contextmode.toml").write_text('tenant = "file"\ncache_mb = 1\ndevice = "cpu"')
    monkeypatch.setenv("CONTEXTMODE_TENANT", "variable")
    monkeypatch.setenv("CONTEXTMODE_CACHE_MB", "2")
    monkeypatch.setenv("CONTEXTMODE_PORT", "tcp://set-by-kubernetes")
    with Engine.open(tmp_path, tenant="keyword") as engine:
        settings = engine.settings
    assert (settings.tenant, settings.cache_mb, settings.device) == ("keyword", 2, "cpu")


def test_named_policies_come_from_the_file_even_as_windows_saves_it(tmp_path, monkeypatch):
    text = '[policies.shop]\r\nsystem = "你是客服。"\r\n[policies.default]\r\nwindow = 2200\r\n'
    (tmp_path / "contextmode.toml").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    with Engine.open("data") as engine:
        assert (
            engine.session("a", policy="shop").context("hi").messages[0]["content"] == "你是客服。"
        )
        assert engine.session("b").context("hi").budget == 1000
        with pytest.raises(InvalidInputError, match="policy: 'shpo'.*default, shop"):
            engine.session("c", policy="shpo")


def test_a_bad_setting_is_named_and_nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="modle: unknown setting; did you mean model"):
        Engine.open("data", modle="x")
    with pytest.raises(InvalidInputError, match="cache_mb"):
        Engine.open("data", cache_mb="lots")
    for text, named in [
        ("[policies.a]\nwindo = 1", "policies.a.windo"),
        ("x = ", "contextmode.toml"),
    ]:
        (tmp_path / "contextmode.toml").write_text(text)
        with pytest.raises(InvalidInputError, match=named):
            Engine.open("data")
    (tmp_path / "contextmode.toml").unlink()
    monkeypatch.setenv("CONTEXTMODE_TENNANT", "x")
    with pytest.raises(InvalidInputError, match="tennant"):
        Engine.open("data")
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_no_data_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot use"):
        Engine.open(tmp_path / "file")


def test_every_exported_error_has_the_one_base():
    exported = [getattr(contextmode, name) for name in contextmode.__all__]
    errors = [each for each in exported if issubclass(each, Exception)]
    assert len(errors) > 1
    assert all(issubclass(error, contextmode.ContextModeError) for error in errors)
