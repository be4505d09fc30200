import collections
import functools
import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import torch
import transformers
from flax.traverse_util import flatten_dict

import bert_flax
from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import TokenStore, build_store
from bert_flax.errors import HubUnreachable, UserError
from bert_flax.files import Path
from bert_flax.interop import warm_start
from bert_flax.interop.hub import model_folder
from bert_flax.interop.source import source_tokenizer
from bert_flax.interop.weights import load_pretrained
from bert_flax.pretraining import train
from bert_flax.vocab.inherit import commonest, trim
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer

MBERT, XLMR = "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"
ROBERTA, MODERN = "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"
SHORT = ["bert.model=null", "bert.phases=[{length: 16, steps: 2}]", "bert.batch_size=8"]


@functools.cache
def public(name):
    try:
        return source_tokenizer(name)
    except HubUnreachable:
        pytest.skip("the Hugging Face hub cannot be reached")


def unigram(*pieces):
    return Tokenizer.from_unigram((piece, -1.0) for piece in (*SPECIAL_PIECES, *pieces))


@pytest.mark.parametrize(
    ("name", "shared", "spelt"),
    [
        (MBERT, ["eta", "##aren", ","], ["eta", "##aren"]),
        (XLMR, ["▁eta", "aren", ","], ["▁eta", "aren"]),
        ("FacebookAI/roberta-base", [None, "aren", ","], ["Ġet", "aa", "ren"]),
    ],
)
def test_pieces_are_matched_across_conventions(name, shared, spelt):
    old, new = public(name), unigram("▁eta", "aren", "▁,", "▁etaaren")
    found = warm_start.shared_pieces(old, new)
    assert [old.pieces([found[n]])[0] if n in found else None for n in (5, 6, 7)] == shared
    assert [found[n] for n in range(5)] == list(vars(old.special).values()) and 8 not in found
    parts = warm_start.by_split(old, new, [8])[8]
    assert "".join(old.spellings[n].text for n in parts) == "etaaren"
    assert sum(parts.values()) == pytest.approx(1) and old.pieces(parts) == spelt


def test_capitals_bytes_and_opening_marks():
    new = unigram("▁Bilbo", "▁ሰላም", "▁(", "▁)")
    for name, number in (("google-bert/bert-base-uncased", 5), ("FacebookAI/roberta-base", 6)):
        old, text = public(name).for_words(), new.spellings[number].text
        assert set(warm_start.by_split(old, new, [number])[number]) == set(*old.encode([text]))
    shared = warm_start.shared_pieces(old := public(XLMR), new)
    assert old.pieces([shared[7], shared[8]]) == ["▁(", ")"]


def test_a_new_piece_takes_after_the_shared_ones_that_are_used_alike():
    vectors = {"katu": [1, 0, 0], "txakur": [0.9, 0.1, 0], "bat": [0, 1, 0], "bi": [0, 0, 1]}
    new = unigram(*(f"▁{word}" for word in vectors), "▁unused")
    shared, counts = {5: 50, 7: 70, 8: 80}, collections.Counter(list(vectors))
    assert warm_start.by_similarity(new, shared, counts, vectors.get) == {6: {50: pytest.approx(1)}}


@pytest.mark.parametrize("name", [MBERT, XLMR, ROBERTA, MODERN])
def test_a_trimmed_vocabulary_cuts_the_corpus_as_before(prepared, name):
    source, corpus = public(name), Corpus.open(prepared.output / "corpus")
    trimmed, lines = trim(source, corpus, ""), [s for own in corpus.documents("train") for s in own]
    assert trimmed.size < (9000 if source.kind == "BPE" else 5000)
    cuts = ([own.pieces(ids) for ids in own.encode(lines)] for own in (source, trimmed))
    assert next(cuts) == next(cuts)
    assert trimmed.special.unk not in trimmed.encode(["zkrtb aoaoa 5€ @ane #bai {¿§}"])[0]
    ids = trimmed.for_words().encode(["Medikuarenera joan"])[0]
    assert trimmed.starts_word[ids].sum() == 2


@pytest.mark.parametrize("name", [ROBERTA, MODERN])
def test_a_bpe_vocabulary_spells_anything_at_any_size(prepared, name, tmp_path):
    corpus = Corpus.open(prepared.output / "corpus")
    lines = [line for document in corpus.documents("train") for line in document]
    small = commonest(public(name), lines, "abc", 600)
    assert 590 <= small.size <= 600
    text = "Ọ̀rọ̀ ሰላም 😀 zuzen"
    decoded = tokenizers.Tokenizer.from_str(small.definition).decode(small.encode([text])[0])
    assert decoded == text

    build_store(corpus, small, Path(tmp_path))
    stored = TokenStore.open(Path(tmp_path), "train", small).ids
    assert stored.tolist() == small.encode([" " + " ".join(lines)])[0]


def test_a_model_with_only_a_bin_and_a_sentencepiece_file(tmp_path, monkeypatch):
    whole = public(XLMR)
    small = {"num_hidden_layers": 1, "hidden_size": 4, "intermediate_size": 4}
    config = transformers.AutoConfig.from_pretrained(XLMR, **small, num_attention_heads=2)
    config.save_pretrained(tmp_path)
    weights = transformers.AutoModelForMaskedLM.from_config(config).state_dict()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    with model_folder(XLMR, weights=False) as folder:
        shutil.copy(folder / "sentencepiece.bpe.model", tmp_path)
    loaded = load_pretrained(str(tmp_path), draw=False)
    texts = ["Ọ̀rọ̀ ሰላም, Bilbora joan da."]
    assert loaded.tokenizer.encode(texts) == whole.encode(texts) and "mlm" not in loaded.fresh
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="pip install torch"):
        load_pretrained(str(tmp_path))


@pytest.mark.slow
def test_xlmr_goes_on_as_a_bert_that_gives_the_same_logits(project, tmp_path):
    public(XLMR)
    small = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8}
    config = transformers.AutoConfig.from_pretrained(XLMR, **small, num_attention_heads=2)
    source = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for weight in source.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    source.save_pretrained(tmp_path / "xlmr")
    (reader := transformers.AutoTokenizer.from_pretrained(XLMR)).save_pretrained(tmp_path / "xlmr")
    init = f"bert.init={{model: {tmp_path / 'xlmr'}, vocabulary: trim}}"
    assert "set `vocab: null`" in project.refuse("run", "--set", init)
    project.succeed("run", "export", "--set", init, "vocab=null", *SHORT)

    text = next(Corpus.open(project.output / "corpus").documents("train"))[0] + " <mask>"
    own = transformers.AutoTokenizer.from_pretrained(project.output / "init")
    moved = transformers.BertForMaskedLM.from_pretrained(project.output / "init")
    kept = reader.convert_tokens_to_ids(own.convert_ids_to_tokens(range(len(own))))
    expected = source(**reader(text, return_tensors="pt")).logits[..., kept]
    torch.testing.assert_close(moved(**own(text, return_tensors="pt")).logits, expected)
    assert len(bert_flax.fill_mask(project.output / "export", "Ane [MASK] da.")[0]) == 5


def test_the_adapt_recipe_can_keep_only_the_lowest_layers(trained, project, tmp_path):
    config = transformers.AutoConfig.from_pretrained(trained.output / "export", num_hidden_layers=3)
    source, folder = transformers.AutoModelForMaskedLM.from_config(config).eval(), tmp_path / "deep"
    source.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(trained.output / "export").save_pretrained(folder)
    settings = [
        "bert.recipe=adapt",
        f"bert.init={{model: {folder}, vocabulary: keep}}",
        "vocab=null",
    ]
    project.succeed("run", "bert", "--set", *settings, *SHORT[1:], "bert.model.layers=2")
    cut, ids = (
        transformers.BertModel.from_pretrained(project.output / "init"),
        torch.tensor([[2, 9, 3]]),
    )
    expected = source.bert(ids, output_hidden_states=True).hidden_states[2]
    torch.testing.assert_close(cut(ids).last_hidden_state, expected)


def test_an_earlier_run_goes_on_from_its_loss_and_first_moves_its_embeddings(trained, project):
    init = f"bert.init={{model: {trained.output}, vocabulary: keep, embedding_steps: 3}}"
    packed = ["bert.examples=packed", "bert.checkpoint.every_steps=1", "bert.checkpoint.keep=5"]
    project.succeed("run", "export", "--set", init, "vocab=null", *SHORT, *packed)
    assert load_pretrained(str(project.output / "export")).fresh == ("nsp",)
    assert "5 steps from `run`" in (project.output / "export/README.md").read_text()
    before = next(row for row in trained.rows("held_out") if row["step"] == 18)
    assert project.rows("held_out")[0]["mlm_loss"] == pytest.approx(before["mlm_loss"], abs=0.05)
    assert [rate for _, _, rate in project.losses()][3:] == pytest.approx([0, 1e-2 / 4])
    start = flatten_dict(load_pretrained(str(trained.output / "export")).params, sep="/")

    def changed(step):
        now = flatten_dict(train.read_model(project.output / "bert", step)[1], sep="/")
        return {path for path in now if not np.array_equal(now[path], start[path])}

    moved = train.read_model(project.output / "bert", 1)[1]["mlm"]["bias"] - start["mlm/bias"]
    assert abs(moved).max() == pytest.approx(1e-3, rel=0.01)  # Adam's first step is the rate
    assert changed(3) == {"encoder/embeddings/pieces", "mlm/bias"}
    assert "encoder/layer_0/expand/kernel" in changed(5)


@pytest.mark.parametrize("method", ["split", "fasttext"])
def test_a_model_moves_to_this_runs_vocabulary(trained, project, method):
    settings = [f"bert.init={{model: {trained.output}, new_pieces: {method}}}", "vocab.size=600"]
    vectors = ["fasttext={dim: 8, epochs: 1, buckets: 1000, position_weights: false, threads: 1}"]
    project.succeed("run", "bert", "--set", *settings, *SHORT, *vectors * (method == "fasttext"))
    old, new = (
        load_pretrained(str(f)) for f in (trained.output / "export", project.output / "init")
    )
    before, after = (own.params["encoder"]["embeddings"]["pieces"] for own in (old, new))
    rows = [own.tokenizer.numbers(["▁eta", "[MASK]"]) for own in (old, new)]
    assert np.array_equal(before[rows[0]], after[rows[1]]) and len(after) == 600
    assert (after >= before.min(0) - 1e-6).all() and (after <= before.max(0) + 1e-6).all()
    assert len(np.unique(after, axis=0)) > 550


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        (["bert.model.hidden=32"], {}, "bert.model.hidden is 32, but that of"),
        (["bert.model=null", "bert.phases.1.length=128"], {}, "bert.phases.1.length: over"),
        (["bert.init.new_pieces=fasttext"], {}, "needs a `fasttext` section"),
        (["vocab=null"], {}, "or `init.vocabulary: keep`"),
        ([], {"model_type": "gpt2"}, "model_type `gpt2`"),
    ],
)
def test_a_wrong_start_is_refused_before_any_work(
    trained, project, tmp_path_factory, settings, change, message
):
    source = trained.copy(tmp_path_factory.mktemp("source")).output / "export"
    config = source / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert message in project.refuse("run", "--set", f"bert.init.model={source}", *settings)
    assert not (project.output / "corpus").exists()


def test_wrong_weights_are_refused_before_any_work(trained, project, tmp_path_factory):
    source = trained.copy(tmp_path_factory.mktemp("source")).output / "export"
    run = ["run", "--set", f"bert.init={{model: {source}, embedding_steps: 5}}"]
    weights = safetensors.numpy.load_file(path := source / "model.safetensors")
    safetensors.numpy.save_file({k: v for k, v in weights.items() if "cls." not in k}, path)
    assert "no head for masked words" in project.refuse(*run)
    path.unlink()
    assert "has no weights" in project.refuse(*run)
    assert not (project.output / "corpus").exists()
