import random

import pytest

from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter

BASQUE = SentenceSplitter("eu", SentenceConfig())


@pytest.mark.parametrize(
    "sentences",
    [
        ["XX. mendean 3. Errepublika aipatu zuen.", "Gero joan zen."],
        ["Karlos V. Enperadorea etorri zen.", "Nor?", "Bera!"],
        ["J. M. Etxeberria eta Dr. Arana (adib. Bilbon) ibili ziren."],
        ["«Bihar arte.»", "Hori esan zuen."],
        ['"Etorriko zara?" galdetu zuen.', "Ez..."],
        ["Urtea: 1990.", "Biztanleak: 351.124.", "Ikus www.adibidea.eus orria."],
        ["यह घर है।", "वह नदी है।"],
    ],
)
def test_basque_rules(sentences):
    assert BASQUE(" ".join(sentences)) == sentences


def test_full_width_stops_need_no_space():
    assert BASQUE("今日は晴れ。「行こう！」明日は雨。") == [
        "今日は晴れ。",
        "「行こう！」",
        "明日は雨。",
    ]


def test_rules_belong_to_a_language_and_can_be_extended():
    text = "He scored 3. Then Capt. Nemo left."
    assert SentenceSplitter("en", SentenceConfig())(text) == [
        "He scored 3.",
        "Then Capt.",
        "Nemo left.",
    ]
    assert SentenceSplitter("en", SentenceConfig(abbreviations=["Capt."], ordinals=True))(text) == [
        text
    ]
    assert SentenceSplitter("eu-es", SentenceConfig(abbreviations=["capt"]))(text) == [text]


def test_no_text_is_lost_and_no_sentence_holds_a_line_end():
    rng = random.Random(0)
    parts = ["A", "b", "3", ".", "!", "…", "»", '"', ")", "。", " ", "  ", "\u2028", "\x85", "\t"]
    for _ in range(2000):
        text = "".join(rng.choices(parts, k=rng.randrange(25)))
        sentences = BASQUE(text)
        assert "".join("".join(sentences).split()) == "".join(text.split())
        assert all(s == " ".join(s.split()) != "" for s in sentences)
