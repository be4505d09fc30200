import json
import re
import subprocess
import sys
import unicodedata

import pytest
import sentencepiece
from toy import ROOT, SAMPLE, UNFILTERED

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.vocab import train
from bert_flax.vocab.tokenizer import WordCutter
from bert_flax.vocab.train import VocabConfig, train_vocabulary

words = WordCutter.bert()


@pytest.fixture(scope="module")
def corpus(prepared):
    return Corpus.open(prepared.output / "corpus")


def test_punctuation_is_a_word_and_is_known(prepared, tokenizer):
    (ids,) = tokenizer.encode(["etxea, mendia."])
    assert tokenizer.special.unk not in ids
    assert "".join(tokenizer.pieces(ids)) == "▁etxea▁,▁mendia▁."
    assert ids == [
        i for word in tokenizer.encode_words(["etxea", ",", "mendia", "."]) for i in word
    ]
    stats = json.loads((prepared.output / "vocab" / "stats.json").read_text())
    assert stats["size"] == tokenizer.size == 400
    assert 0 <= stats["unknown_rate"] < 0.01 < 1 < stats["pieces_per_word"]


def test_case_and_accents_stay_and_forms_are_unified(tokenizer):
    composed, decomposed, plain = tokenizer.encode(
        ["Iruñea", unicodedata.normalize("NFD", "Iruñea"), "irunea"]
    )
    assert composed == decomposed != plain


def test_joiners_are_spelling_and_other_invisible_characters_are_not():
    assert words("می\u200cخواهم\tet\u00adxe\u200b\x07a\u2028山川") == [
        "می\u200cخواهم",
        "etxea",
        "山",
        "川",
    ]


def test_special_pieces_in_text_stay_text(tokenizer):
    (ids,) = tokenizer.encode(["[CLS] bat [SEP] bi [MASK] [PAD]"])
    assert not {0, 2, 3, 4} & set(ids)


def test_counts_teach_as_much_as_the_text_itself(corpus, tokenizer, tmp_path):
    lines = [" ".join(words(line)) for document in corpus.documents("train") for line in document]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_prefix=tmp_path / "plain",
        vocab_size=398,
        minloglevel=2,
    )
    plain = sentencepiece.SentencePieceProcessor(str(tmp_path / "plain.model"))
    assert sum(map(len, tokenizer.encode(lines))) < 1.02 * sum(map(len, plain.encode(lines)))


def test_segments_as_sentencepiece_does(prepared, corpus, tokenizer):
    reference = sentencepiece.SentencePieceProcessor(
        str(prepared.output / "vocab/sentencepiece.model")
    )
    lines = [line for document in corpus.documents("valid") for line in document]
    for line, ids in zip(lines, tokenizer.encode(lines), strict=True):
        theirs = reference.encode(" ".join(words(line)))
        # By score, since the two libraries break ties differently.
        assert sum(map(reference.get_score, ids)) == pytest.approx(
            sum(map(reference.get_score, theirs))
        )


@pytest.mark.parametrize("gap", [" ", ""])
def test_a_very_long_line_counts(tmp_path, gap):
    (tmp_path / "long.txt").write_text(gap.join(["жираф"] * 1100))
    sources = [
        {"name": "news", "path": SAMPLE / "corpus/news.jsonl"},
        {"name": "long", "path": tmp_path / "long.txt"},
    ]
    corpus = build_corpus(
        CorpusConfig(sources=sources, clean=UNFILTERED), "eu", Path(tmp_path / "corpus")
    )
    tokenizer = train_vocabulary(
        VocabConfig(size=400, lossless=False), corpus, Path(tmp_path / "vocab")
    )
    assert tokenizer.special.unk not in tokenizer.encode(["жираф"])[0]


@pytest.mark.parametrize(("size", "pattern"), [(50_000, r"Set it to (\d+)"), (10, r"need (\d+)")])
def test_an_impossible_size_gets_one_that_works(corpus, tmp_path, size, pattern):
    with pytest.raises(UserError, match=r"vocab\.size") as error:
        train_vocabulary(VocabConfig(size=size, lossless=False), corpus, Path(tmp_path))
    offered = int(re.search(pattern, str(error.value))[1])
    assert (
        train_vocabulary(VocabConfig(size=offered, lossless=False), corpus, Path(tmp_path)).size
        == offered
    )


def test_the_same_corpus_gives_the_same_bytes(prepared, corpus, tmp_path):
    train_vocabulary(VocabConfig(size=400, lossless=False), corpus, Path(tmp_path))
    for name in ("tokenizer.json", "sentencepiece.model"):
        assert (tmp_path / name).read_bytes() == (prepared.output / "vocab" / name).read_bytes()


def test_a_lossy_vocabulary_is_built_as_a_stored_one_was_and_says_what_it_loses(tmp_path, caplog):
    stored = Path(ROOT / "tests/stored/1/finished")
    again = train_vocabulary(
        VocabConfig(size=200, lossless=False), Corpus.open(stored / "corpus"), Path(tmp_path), "eu"
    )
    assert again.definition == (stored / "vocab/tokenizer.json").read_text()
    assert re.search(r"become \[UNK\]: .*Ñ.* @ .*€.*`vocab.lossless: true`", caplog.text)


def test_ctrl_c_stops_sentencepiece_within_seconds(tmp_path):
    script = """
import os, random, signal, sys, threading
import sentencepiece
from bert_flax.vocab import train

def learn(learn=sentencepiece.SentencePieceTrainer.train, **settings):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    learn(**settings)
    print("ran to the end")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
sentencepiece.SentencePieceTrainer.train = learn
counts = {"".join(random.choices("abcdefghij", k=12)): 4 for _ in range(200_000)}
try:
    train._sentencepiece(train.VocabConfig(lossless=False), train._Text(counts, 1, "", False))
except KeyboardInterrupt:
    sys.exit(130)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_past_the_limit_rare_words_are_sampled_and_the_counts_keep_their_sum(prepared, monkeypatch):
    corpus = Corpus.open(prepared.output / "corpus")
    whole, unit = train.count_words(corpus)
    monkeypatch.setattr(train, "MOST_WORDS", len(whole) // 5)
    sampled, floor = train.count_words(corpus)
    assert unit == 1 < floor and len(sampled) < len(whole) / 4
    assert sampled.total() == pytest.approx(whole.total(), rel=0.15)
    assert sampled["."] == whole["."]


def test_candidates_from_scaled_counts_cut_text_as_well(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_flax.vocab.train.MOST_WRITTEN_OUT", 20_000)
    train_vocabulary(
        VocabConfig(size=400, lossless=False),
        Corpus.open(prepared.output / "corpus"),
        Path(tmp_path),
    )
    ours, plain = (
        json.loads((f / "stats.json").read_text()) for f in (tmp_path, prepared.output / "vocab")
    )
    assert ours != plain and ours["pieces_per_word"] < 1.03 * plain["pieces_per_word"]
