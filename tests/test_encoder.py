import subprocess
import sys

import pytest
from support import SMALL_TALK, say
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from contextmode import Engine
from contextmode.retrieval.encoder.loader import Encoder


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
    originals = SentenceTransformer(library.settings.model).encode(
        samples, normalize_embeddings=True
    )
    for ours, original in zip(encoder.embed_texts(samples), originals, strict=True):
        assert ours[0] @ original > 0.98


def test_a_long_text_is_read_whole_in_even_pieces(encoder):
    text = " ".join(SMALL_TALK) + "水壶漏水了，请换一个。😀" * 30
    pieces = encoder.wait().split(text)
    assert ("".join(pieces), len(pieces)) == (text, 4)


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
    print(len(engine.search("狗", user="ana")), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"
