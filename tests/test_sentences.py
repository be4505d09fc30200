import random

import pytest

from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.language import Language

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


@pytest.mark.parametrize(
    ("code", "sentences"),
    [
        ("ti", ["ሎሚ ጽቡቕ እዩ፡፡", "ሰዓት 10:30 ንኸይድ::", "ዶ/ር ኣበበ መጺኡ።", "ደሓን ኩን"]),
        ("hy", ["Նա եկավ ժամը 10:30-ին:", "Երեք ծով կա. Սև ծովը մեծ է։", "Ինչպե՞ս ես:"]),
        ("el", ["Τι κάνεις;", "Είμαι καλά."]),
        ("as", ["বতৰ ভাল৷", "আমি যাম |", "ড. বৰুৱা আহিল।"]),
        ("hi", ["डॉ. शर्मा और ए. पी. जे. कलाम आए।"]),
        ("hi", ["यह घर है.", "वह नदी है."]),
        ("sat", ["ᱤᱧ ᱦᱮᱡ ᱞᱮᱱᱟI", "ᱟᱢ ᱪᱟᱞᱟᱣ ᱢᱮ᱾"]),
        ("ur", ["وہ گھر گیا-", "ہم بازار گئے۔", "کیا تم آؤ گے؟"]),
        ("ar", ["جاء د. أحمد من جنوب- غرب البلاد.", "ثم ذهب."]),
        ("my", ["ဆန်၊ ငါး၊ ဆီ ဝယ်သည်။", "မိုးရွာသည်။"]),
        ("bo", ["ཁོ་སླེབས་འདུག", "ང་འགྲོ་གི་ཡིན། །", "ཁྱེད་རང་ཕེབས།"]),
        ("th", ["เขาเกิดปี พ.ศ. 2530 ที่กรุงเทพ"]),
        ("ko", ["비가 온다.", "집에 간다."]),
        ("de", ["Am 3. Oktober kam Hrn. Meier um 10.30 Uhr.", "Er blieb."]),
        ("en", ["1. Mr. Li of the U.S. Navy came at 9 a.m. Monday.", "He left."]),
        ("ig", ["Dr. Okeke na J. Ọ. Eze bịara.", "Ha lara."]),
        ("af", ["Dit reën.", "’n Man het gekom."]),
    ],
)
def test_stops_as_people_type_them(code, sentences):
    assert SentenceSplitter(code, SentenceConfig())(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("code", "sentences"),
    [
        ("am", ["አበበ መጣ::", "እሱ ሄደ::"]),
        ("hi", ["राम गया|", "वह आया|"]),
        ("hy", ["Նա եկավ:", "Նա գնաց:"]),
        ("zh", ["你好!", "约翰.史密斯来了?", "是的!"]),
        ("ja", ["これは３．５キロです．", "あれは本です．"]),
        ("naq", ["Ti ǀons ge a!Nami."]),
    ],
)
def test_stops_without_a_space(code, sentences):
    assert SentenceSplitter(code, SentenceConfig())("".join(sentences)) == sentences


def test_an_unknown_language_goes_by_its_script_and_its_text():
    def split(sample, text):
        return SentenceSplitter(Language.of("qaa", sample), SentenceConfig())(text)

    assert len(split("ዛሬ አየሩ ጥሩ ነው", "ባቡሩ ዘገየ:: ሰዎቹ ጠበቁ::")) == 2
    text = "Gördüm Doç. Kaya 2. Ordu ile geldi. Sonra gitti."
    assert len(split("", text)) == 4
    assert len(split("Bugün Doç. Ali ile 3. katta buluştuk geldi. Evet.\n" * 3, text)) == 2


def test_full_width_stops_need_no_space():
    assert BASQUE("今日は晴れ。「行こう！」明日は雨。") == [
        "今日は晴れ。",
        "「行こう！」",
        "明日は雨。",
    ]


def test_rules_belong_to_a_language_and_can_be_extended():
    text = "He scored 3. Then Cmdre. Nemo left."
    assert SentenceSplitter("en", SentenceConfig())(text) == [
        "He scored 3.",
        "Then Cmdre.",
        "Nemo left.",
    ]
    assert SentenceSplitter("en", SentenceConfig(abbreviations=["Cmdre."], ordinals=True))(
        text
    ) == [text]
    assert SentenceSplitter("eu-es", SentenceConfig(abbreviations=["cmdre"]))(text) == [text]


def test_no_text_is_lost_and_no_sentence_holds_a_line_end():
    rng = random.Random(0)
    parts = ["A", "b", "3", ".", "!", "…", "»", '"', ")", "。", " ", "  ", "\u2028", "\x85", "\t"]
    for _ in range(2000):
        text = "".join(rng.choices(parts, k=rng.randrange(25)))
        sentences = BASQUE(text)
        assert "".join("".join(sentences).split()) == "".join(text.split())
        assert all(s == " ".join(s.split()) != "" for s in sentences)
