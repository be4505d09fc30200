"""Other languages and scripts. The texts are model-written, and no native speaker checked them."""

import json
import lzma
import random
import shutil

import numpy as np
import pytest
import tokenizers
from toy import ROOT, SHARED, command

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.cleaning import mojibake
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.stored import SPLITS, Corpus, read_stats
from bert_flax.data.batches import Examples, MaskingConfig
from bert_flax.data.store import TokenStore, build_store
from bert_flax.files import Path
from bert_flax.interop.warm_start import by_split
from bert_flax.language import Language
from bert_flax.vocab.inherit import trim
from bert_flax.vocab.tokenizer import Tokenizer
from bert_flax.vocab.train import VocabConfig, lossless_sizes, train_vocabulary

WOLOF = ["Xale yi dem nañu daara ja. Ñu ngi jàng.", "Sama yaay mu ngi togg ceeb. Mu neex lool."]


def run_case(name, folder):
    shutil.copytree(ROOT / "tests/cases" / name, folder, dirs_exist_ok=True)
    outcome = command("run", folder / "c.yaml")
    assert outcome.status == 0, outcome.err
    return Corpus.open(Path(folder / "run/corpus"))


def documents(corpus):
    return [document for split in SPLITS for document in corpus.documents(split)]


def corpus_of(folder, code, paragraphs):
    (folder / "text.txt").write_text("\n\n".join(paragraphs))
    config = CorpusConfig(sources=[{"name": "s", "path": folder / "text.txt"}])
    return build_corpus(config, code, Path(folder / "corpus"))


def lossless(folder, code, paragraphs):
    corpus = corpus_of(folder, code, paragraphs)
    sentences = [sentence for document in corpus.documents("train") for sentence in document]
    size = lossless_sizes(sentences, Language.of(code, "\n".join(sentences)))[1]
    config = VocabConfig(size=size, lossless=True)
    return train_vocabulary(config, corpus, Path(folder / "vocab"), code)


@pytest.mark.parametrize(
    ("code", "sample", "expected"),
    [
        ("eus", "", ("eu", "Latn", True)),
        ("baq", "", ("eu", "Latn", True)),
        ("zh-TW", "", ("zh", "Hant", False)),
        ("cmn", "學校圖書館延長開放時間", ("zh", "Hant", False)),
        ("hye_Armn", "", ("hy", "Armn", True)),
        ("sr", "Danas je lep dan", ("sr", "Latn", True)),
        ("ja", "東京に行きます", ("ja", "Jpan", False)),
        ("ur-Aran", "", ("ur", "Arab", True)),
        ("qaa", "ພາສາລາວ", ("qaa", "Laoo", False)),
        ("qaa-abcd", "", ("qaa", "Zyyy", True)),
    ],
)
def test_any_usual_code_and_the_text_give_the_script(code, sample, expected):
    language = Language.of(code, sample)
    assert (language.code, language.script, language.is_spaced) == expected


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("uz", ["Ulug‘bek", "bog‘", "yashaydi", "."]),
        ("hy", ["Ինչպե՞ս", "ես"]),
        ("he", ["צה״ל", 'צה"ל', '"', "שלום", '"']),
        ("ca", ["col·legi", ","]),
        ("mn", ["ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ", "ᠬᠠᠷ\u180eᠠ"]),
    ],
)
def test_marks_that_are_spelling_stay_in_their_words(code, words):
    text = " ".join(words)
    assert [text[a:b] for a, b in Language.of(code, text).word_spans(text)] == words


def test_words_cover_any_text_in_order():
    rng, language = random.Random(0), Language.of("th")
    for _ in range(500):
        text = "".join(rng.choices("กาไปั่𠮷今ー་ཀa1.-' ", k=rng.randrange(20)))
        assert "".join(text[a:b] for a, b in language.word_spans(text)).replace(
            " ", ""
        ) == text.replace(" ", "")


@pytest.mark.parametrize(
    ("name", "sentences"),
    [
        ("zh-hant-dropped", [1] * 8),
        ("neighbour-kept", [1, 1]),
        ("amharic-stop", [3] * 4),
        ("burmese-comma", [1, 1, 1, 2]),
        ("hindi-stops", [1, 2, 2, 3]),
    ],
)
def test_the_documents_and_their_sentences(tmp_path, name, sentences):
    corpus = run_case(name, tmp_path)
    assert sorted(map(len, documents(corpus))) == sentences
    if name == "neighbour-kept":
        assert read_stats(corpus.folder)["s"]["filters"]["language"]["dropped"] == 4
        assert sorted(document[0][:4] for document in documents(corpus)) == ["A bi", "Onte"]


def test_twice_encoded_text_is_mended_and_counted(tmp_path):
    corpus = run_case("mojibake", tmp_path)
    assert any("La estación está cerca del río" in d[0] for d in documents(corpus))
    filters = read_stats(corpus.folder)["s"]["filters"]
    assert list(filters) == ["mojibake"] and filters["mojibake"]["changed"] == 2
    assert "| mojibake | paragraphs | 0 | 2 |" in (corpus.folder / "report.md").read_text()


def test_a_word_that_looks_like_mojibake_stays(tmp_path):
    sango = ["Â zo ayeke ga. Â wali ayeke dö.", "Â kwa ti lo. Lo gue awe."]
    assert sorted(map(" ".join, documents(corpus_of(tmp_path, "sg", sango)))) == sorted(sango)


@pytest.mark.parametrize(
    "text",
    [
        "O «CORREIO DA MANHÃ» não é meu.",
        "Disse “AMANHÃ” e saiu.",
        "Hann sagði „ÞAÐ“ í gær",
        "A IRMÃ dela",
    ],
)
def test_capitals_before_a_closing_mark_are_no_mojibake(text):
    assert mojibake(text) == text


def test_the_filter_stays_on_beside_another_script_and_keeps_both_norwegians(tmp_path, caplog):
    french = "La mairie a annoncé hier que les travaux du pont numéro {} commenceront au printemps."
    foreign = [french.format(number) for number in range(1300)]
    for code, ours in {
        "am": ["ዛሬ አየሩ ጥሩ ነው:: ወደ ገበያ እንሄዳለን::", "መንደሩ ትንሽ ነው:: ወንዙ ቅርብ ነው::"],
        "zh-TW": [
            "今天早上市場裡的人很多。大家都在挑選水果。",
            "學校下個月延長開放時間。學生也能借書。",
        ],
        "no": [
            "Eg veit ikkje kva ho meiner med det. Vi må berre vente og sjå korleis det går. " * 8,
            "Jeg vet ikke hva hun mener med det. Vi må bare vente og se hvordan det går. " * 8,
        ],
    }.items():
        (tmp_path / code).mkdir()
        kept = documents(corpus_of(tmp_path / code, code, [*foreign, *ours]))
        assert list(map(len, kept)) == [16 if code == "no" else 2] * 2
    assert "stays off" not in caplog.text


def test_languages_that_cannot_be_told_apart_are_named_and_kept(tmp_path, caplog):
    texts = [
        "Vlada je jučer predstavila prijedlog zakona o zaštiti okoliša i gospodarenju otpadom.",
        "Tokom sedmice će u većem dijelu zemlje preovladavati sunčano vrijeme uz slab vjetar.",
    ]
    assert len(documents(corpus_of(tmp_path, "bos_Latn", texts))) == 2
    assert "cannot tell `bs` from `hr` or `sr`" in caplog.text


@pytest.mark.skipif(not SHARED.exists(), reason="the public sentences are absent")
@pytest.mark.parametrize(
    "pair", ["glg_Latn spa_Latn", "slk_Latn ces_Latn", "afr_Latn nld_Latn", "mar_Deva hin_Deva"]
)
def test_a_neighbour_goes_and_the_language_itself_stays(tmp_path, pair):
    with lzma.open(SHARED / "languages.jsonl.xz", "rt") as file:
        rows = [json.loads(line) for line in file if any(c in line[:30] for c in pair.split())]
    ours, theirs = ({r["language"]: r["sentences"] for r in rows}[code] for code in pair.split())
    paragraphs = [
        " ".join(part[n : n + 3])
        for part in (ours, theirs[:150])
        for n in range(0, len(part) - 2, 3)
    ]
    corpus = corpus_of(tmp_path, pair[:8], paragraphs)
    kept = {"".join("".join(document).split())[:25] for document in documents(corpus)}
    is_kept = ["".join(paragraph.split())[:25] in kept for paragraph in paragraphs]
    assert 45 <= read_stats(corpus.folder)["s"]["filters"]["language"]["dropped"] <= 50
    assert np.mean(is_kept[:-50]) > 0.9 and np.mean(is_kept[-50:]) <= 0.1


def test_mongolian_separators_are_spelling(tmp_path):
    corpus = run_case("mongolian-separators", tmp_path)
    text = " ".join(documents(corpus)[0])
    tokenizer = Tokenizer.open(Path(tmp_path / "run/vocab"))
    spelt = "".join(tokenizer.pieces(tokenizer.encode([text])[0]))
    assert spelt.replace("▁", " ").replace(" ᠃", "᠃").strip() == text
    source = (tmp_path / "text.txt").read_text()
    kept = "".join(map("".join, documents(corpus)))
    assert all(kept.count(mark) == source.count(mark) > 0 for mark in "\u202f\u180e")


def test_the_tibetan_syllable_mark_may_be_part_of_a_piece(tmp_path):
    corpus = run_case("tibetan-tsheg", tmp_path)
    tokenizer = Tokenizer.open(Path(tmp_path / "run/vocab"))
    pieces = [p for ids in tokenizer.encode(documents(corpus)[0]) for p in tokenizer.pieces(ids)]
    assert any("་" in piece and len(piece.strip("▁")) > 1 for piece in pieces)


@pytest.mark.parametrize("name", ["thai-masking", "tibetan-tsheg"])
def test_every_piece_of_a_script_without_spaces_can_be_masked(tmp_path, name):
    corpus, folder = run_case(name, tmp_path), Path(tmp_path / "tokens")
    tokenizer = Tokenizer.open(Path(tmp_path / "run/vocab"))
    build_store(corpus, tokenizer, folder)
    store = TokenStore.open(folder, "train", tokenizer)
    batch = Examples(store, tokenizer, MaskingConfig(), 16, 0, layout="packed").batch(0, 2000)
    assert set(batch.targets[batch.scored]) == set(store.ids)
    assert batch.scored.mean() > 0.99


@pytest.mark.parametrize(
    ("code", "paragraphs", "letters"),
    [("wo", WOLOF, "ŊŋÉéÀÑH"), ("am", ["ዛሬ አየሩ ጥሩ ነው። ባቡሩ ዘገየ።", "ሰዎቹ ጠበቁ። ዝናብ ዘነበ።"], "ጴቮ")],
)
def test_a_lossless_vocabulary_has_the_alphabet_and_spells_the_rest(
    tmp_path, code, paragraphs, letters
):
    tokenizer = lossless(tmp_path, code, paragraphs)
    assert None not in tokenizer.numbers(letters)
    backend, rng = tokenizers.Tokenizer.from_str(tokenizer.definition), random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(f"{letters}€@#<0x41>😀𠮷жﬁ²\u200c ", k=12))
        (ids,) = tokenizer.encode([text])
        assert tokenizer.special.unk not in ids
        assert backend.decode(ids).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("uz", "O‘zbekiston bog‘lari go'zal"),
        ("km", "ភាសា\u200bខ្មែរ"),
        ("th", "น้ำทำงาน"),
        ("fa", "می\u200cخواهم"),
    ],
)
def test_a_lossless_vocabulary_keeps_a_languages_spelling(tmp_path, code, text):
    tokenizer = lossless(tmp_path, code, [f"{text} {text}", f"{text} {text} {text}"])
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    assert backend.decode(tokenizer.encode([text])[0]) == text


def test_transformers_falls_back_to_bytes_in_the_same_way(project):
    from transformers import AutoTokenizer

    from bert_flax.interop.names import BERT
    from bert_flax.interop.weights import _tokenizer_settings

    project.succeed("run", "vocab", "--set", "vocab={size: 700, lossless: true}")
    ours, folder = Tokenizer.open(project.output / "vocab"), project.folder / "run/vocab"
    (folder / "tokenizer_config.json").write_text(json.dumps(_tokenizer_settings(64, ours, BERT)))
    theirs, text = AutoTokenizer.from_pretrained(folder), "Ŋ 😀 Iruñean €"
    ids = theirs(text)["input_ids"]
    assert ids[1:-1] == ours.encode([text])[0] and ours.special.unk not in ids
    assert theirs.decode(ids, skip_special_tokens=True) == text


def test_a_new_byte_piece_starts_from_its_character_or_from_nothing(tmp_path, tokenizer):
    new = lossless(tmp_path, "wo", WOLOF)
    letter, half = new.numbers(["<0x61>", "<0xC3>"])
    assert by_split(tokenizer, new, [letter, half]) == {letter: {tokenizer.numbers(["a"])[0]: 1}}


def test_trimming_keeps_the_signs_and_the_alphabet(tmp_path):
    letters = sorted(set("".join(WOLOF)) - {" "} | set("Ŋ€@#😀ж"))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "▁", "▁@", "▁жук", *letters]
    source = Tokenizer.from_unigram((piece, -1.0) for piece in pieces)
    trimmed = trim(source, corpus_of(tmp_path, "wo", WOLOF), Language.of("wo").alphabet)
    assert set(pieces) - set(trimmed.pieces(range(trimmed.size))) == {"ж", "▁жук"}
