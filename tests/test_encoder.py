import gzip
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import SMALL_TALK, say
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from contextmode import Engine
from contextmode.archive.backups import backup, restore
from contextmode.memory.recall.model_choice import FIRST_DEFAULT_MODEL
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.encoder.onnx_model import OnnxModel


def save_small_model(folder, dimensions, seed):
    """A real sentence-transformers model, with random weights so that it needs no download."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    known = ["[UNK]", "[CLS]", "[SEP]", *sorted(set(" ".join(SMALL_TALK).split()))]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(known)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(seed)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(known), hidden_size=dimensions, **shape)).save_pretrained(
        folder
    )
    SentenceTransformer(str(folder), device="cpu").save(str(folder))


def similarity_to_itself(engine):
    engine.settle()
    context = engine.session("new", user="ana").context(f"{SMALL_TALK[3]} ")
    assert context.degraded == []
    return next(item.reason for item in context.items if item.text == SMALL_TALK[3])


def test_changing_the_model_embeds_everything_again(tmp_path):
    with Engine.open(tmp_path / "data") as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK)
        engine.settle()
    # Another width, and then other weights of that width in the same folder.
    for seed in (1, 2):
        save_small_model(tmp_path / "model", 64, seed)
        with Engine.open(tmp_path / "data", model=tmp_path / "model", cache_dir=tmp_path) as engine:
            assert "similarity 1.00" in similarity_to_itself(engine)


def stored_vectors(folder):
    with closing(sqlite3.connect(folder / "contextmode.db")) as database:
        return database.execute("SELECT * FROM vector").fetchall()


def test_a_store_and_its_backup_keep_the_model_that_was_set(tmp_path, monkeypatch):
    save_small_model(tmp_path / "model", 64, 1)
    monkeypatch.chdir(tmp_path)
    with Engine.open("data", model="model", cache_dir=tmp_path) as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK)
        engine.settle()
    made = stored_vectors(tmp_path / "data")
    backup("data", "backup.db")
    restore("restored", "backup.db")
    monkeypatch.chdir(tmp_path / "data")
    for folder in (tmp_path / "data", tmp_path / "restored"):
        with Engine.open(folder, cache_dir=tmp_path) as engine:
            assert engine.settings.model == str(tmp_path / "model")
            assert "similarity 1.00" in similarity_to_itself(engine)
        assert set(made) <= set(stored_vectors(folder))


def test_a_released_store_keeps_its_model_until_another_is_set(tmp_path, library):
    released = (Path(__file__).parent / "first_format.db.gz").read_bytes()
    (tmp_path / "contextmode.db").write_bytes(gzip.decompress(released))
    made = stored_vectors(tmp_path)

    def model_in_use(**settings):
        with Engine.open(tmp_path, **settings) as engine:
            engine.settle()
            assert "violin" in engine.search("小提琴", user="ana")[0].text  # by meaning alone
            return engine.settings.model

    with Engine.open(tmp_path, model=tmp_path / "mistyped", device="cpu:0") as engine:
        engine.settle()
        assert engine.health().degraded == ["encoder"]
    assert model_in_use() == FIRST_DEFAULT_MODEL != library.settings.model
    assert made and set(made) <= set(stored_vectors(tmp_path))
    assert model_in_use(model=library.settings.model) == model_in_use() == library.settings.model
    assert set(made).isdisjoint(stored_vectors(tmp_path))


def test_a_worker_without_a_model_takes_the_stores(tmp_path, on_servers):
    with (
        Engine.open(tmp_path / "one", model=FIRST_DEFAULT_MODEL, **on_servers),
        Engine.open(tmp_path / "two", **on_servers) as second,
    ):
        assert second.settings.model == FIRST_DEFAULT_MODEL


def test_without_the_encoder_it_answers_by_keyword_and_says_so(tmp_path):
    (tmp_path / "empty").mkdir()
    with Engine.open(tmp_path / "data", model=tmp_path / "empty", cache_dir=tmp_path) as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK)
        engine.settle()
        context = engine.session("new", user="ana").context("Is the printer working?")
        assert (SMALL_TALK[3] in context.text, context.degraded) == (True, ["encoder"])
        assert engine.health().degraded == ["encoder"]
    with Engine.open(tmp_path / "data") as engine:
        assert "similarity 1.00" in similarity_to_itself(engine)


@pytest.fixture(scope="module")
def encoder(library):
    opened = Encoder(library.settings.model, library.settings.cache_dir.resolve(), "cpu")
    opened.wait()
    yield opened
    opened.close()


def test_the_export_agrees_with_the_original(library, encoder):
    from sentence_transformers import SentenceTransformer

    samples = [*SMALL_TALK, "水壶漏水了，请换一个。"]
    model = SentenceTransformer(library.settings.model, model_kwargs={"dtype": "float32"})
    originals = model.encode(samples, normalize_embeddings=True)
    for ours, original in zip(encoder.embed_texts(samples), originals, strict=True):
        assert ours[0] @ original > 0.98


def test_a_long_text_is_read_whole_in_even_pieces(encoder):
    text = " ".join(SMALL_TALK) + "水壶漏水了，请换一个。😀" * 30
    pieces = encoder.wait().split(text, 128)
    assert ("".join(pieces), len(pieces)) == (text, 4)
    assert len(encoder.embed_texts([text * 4])[0]) == 4  # the model reads 512 tokens


def test_the_default_model_is_exported_although_it_is_stored_in_bfloat16(encoder):
    assert isinstance(encoder.wait(), OnnxModel)


def test_sentence_transformers_serves_on_a_named_device(tmp_path):
    with Engine.open(tmp_path, device="cpu:0") as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK)
        assert "similarity 1.00" in similarity_to_itself(engine)


def test_serving_does_not_import_torch(tmp_path):
    program = f"""
import sys
from contextmode import Engine
with Engine.open({str(tmp_path)!r}, device="cpu") as engine:
    engine.session("one", user="ana").add("user", "I adopted a beagle.")
    engine.settle()
    kinds = [hit.kind for hit in engine.search("狗", user="ana")]
    print(kinds.count("turn"), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"
