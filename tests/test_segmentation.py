"""Raw text is cut as a task's training set is. All the sentences here are model-written."""

import json
import pathlib
import random
import shutil
import unicodedata

import pytest

import tasks
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.task import Task, TaskConfig
from tasks.inference.segment.learning import learn_segmenter
from tasks.inference.segment.multiword import Token, read_tokens
from tasks.inference.segment.segmenter import FILE, Segmenter, load_segmenter, write_segmenter
from tasks.kinds.example import Example

CASES = pathlib.Path(__file__).parent / "cases"

# A sentence on each line, and `~` for a space inside a word.
TRAINING = {
    "treebank": """Dr. Okafor does n't like the well - known song .
        I do n't think that it 's John 's e-mail .
        She paid $ 3,500 in the U.S. on May 5 , 2020 .
        They 're at a first - class hotel , are n't they ?
        He wrote to Dr. Lee and J. Adams about C++ .
        A long - term plan for the students ' rooms came from Paris .""",
    "titles": """Mr. Smith met Mrs. Jones .
        Prof. Lee is in St. Louis .
        She saw No. 5 , etc. .""",
    "korean": """서 울 에 갔 다 .""",
    "french": """L' eau de l' Isère est froide aujourd'hui .
        Il dit qu' il vient d' Arles , peut-être .
        Quelqu'un a payé 10~000 euros à M. Dupont .
        Viendra -t-il à Saint-Denis ?
        " Où ? " demande -t-elle .
        C' est un arc-en-ciel , dit -il .
        Que fait -il ?""",
    "hyphens": """Mu dem sowu - jant .
        Ndakaaru ak Saint - Louis .""",
    "igbo words": """Ọ na - eri nri n'ụlọ ya .
        Ha ga - aga n'ahịa na bbc . com echi .""",
    "igbo tags": """Ọ na- eri nri n’ ụlọ ya .
        Fr . Obi ga- aga n’ ahịa .
        Anyị hụrụ Fr . Eze .""",
    "suffix apart": """Ali 'nin evi Ankara 'da .
        Ayşe İzmir 'e gitti .""",
    "apostrophe apart": """Ali ' nin evi Ankara ' da .""",
    "suffix kept": """Ali'nin evi Ankara'da .""",
    "ordinals": """Am 3. Mai kam er , z.B. mit Anna .
        Das war im Jahr 1990 .
        Der 12. Juni ist frei .""",
    "hebrew": """צה״ל הודיע על בית ־ ספר חדש .
        ג'ורג' גר בארה"ב .""",
    "armenian": """Ինչպե՞ս ես ։""",
    "armenian apart": """Նա ՄԱԿ - ի անդամ է ։""",
    "vietnamese": """Học~sinh ở Hà~Nội học sinh~học .
        Ông Nguyễn~Văn~An là giáo~viên ở Đà~Nẵng .
        Trần~Thị~Mai thích học~sinh .""",
    "underscores": """Học_sinh ở Hà_Nội thích giáo_viên .""",
    "characters": """王 明 在 北 京 工 作 。
        1 9 9 8 年 他 去 了 上 海 。""",
    "chinese": """王小明 在 北京 大学 工作 。
        1998年 他 去 了 上海 。
        2003年 王小明 喜欢 北京 大学 。""",
    "japanese": """山田 さん は 東京 に 行き まし た 。
        私 は 本 を 読み まし た 。""",
    "tibetan": """བཀྲ་ཤིས་ ལྷ་ས་ ལ་ འགྲོ །
        སྒྲོལ་མ་ ལྷ་ས་ ན་ ཡོད །
        བཀྲ་ཤིས་ སློབ་གྲྭ་ ན་ ཡོད །""",
    "khmer": """សុខា ទៅ ភ្នំពេញ ។""",
    "thai": """สมชาย ไป กรุงเทพ""",
    "spaces only": """Ane etorri da.
        Jon, berriz, ez da etorri.
        Miren Bilbon bizi zen, baina joan egin zen.
        Peru pozik dago.""",
}

SPANISH = """Vengo del=de+el mercado para comerlo=comer+lo .
    Va al=a+el río sin verlo=ver+lo .
    Quiere comprar un pelo solo .
    Dámelo=Da+me+lo ."""
ENGLISH = """I don't=do+n't know John's=John+'s dog .
    We won't=will+not go , and you must stay ."""
HEBREW = """הוא גר בבית=ב+בית גדול .
    היא בעיר=ב+עיר .
    זה ספר של בנק ."""


def sentences_of(name):
    lines = TRAINING[name].splitlines()
    return [tuple(word.replace("~", " ") for word in line.split()) for line in lines]


def forms(words):
    return " ".join(word.form.replace(" ", "~") for word in words)


def conllu(sentences):
    """`del=de+el` is a multiword token."""
    lines = []
    for sentence in sentences.splitlines():
        lines.append("# text = " + " ".join(token.split("=")[0] for token in sentence.split()))
        number = 1
        for token in sentence.split():
            text, _, parts = token.partition("=")
            words = (parts or text).split("+")
            if parts:
                lines.append(f"{number}-{number + len(words) - 1}\t{text}" + "\t_" * 8)
            for word in words:
                lines.append(f"{number}\t{word}\t_\t{'X' if parts else 'NOUN'}" + "\t_" * 6)
                number += 1
        lines.append("")
    return "\n".join(lines) + "\n"


def treebank(folder, sentences):
    for split in ("train", "dev", "test"):
        (folder / f"{split}.conllu").write_text(conllu(sentences))
    paths = {split: folder / f"{split}.conllu" for split in ("train", "dev", "test")}
    config = TaskConfig(kind="tagging", keep_copies=True, **paths)
    return config, Task.read("t", config)


def predictor_of(folder):
    tasks.run(folder / "c.yaml")
    return tasks.predictor(folder / "c.yaml", "s", "t")


@pytest.mark.parametrize(
    ("code", "name", "text", "expected"),
    [
        ("en", "treebank", "Mary's dog mustn't bark.", "Mary 's dog must n't bark ."),
        ("en", "treebank", "We’re sure they DON’T.", "We ’re sure they DO N’T ."),
        ("en", "treebank", "An e-mail on short-term loans", "An e-mail on short - term loans"),
        ("en", "treebank", "Dr. Bello paid $12,000.", "Dr. Bello paid $ 12,000 ."),
        ("en", "treebank", "K. Ito left the U.S. for C++", "K. Ito left the U.S. for C++"),
        ("en", "treebank", "He said 'hello' (twice)...", "He said ' hello ' ( twice ) ..."),
        ("en", "treebank", "See https://a.org/x-y?z=1.", "See https://a.org/x-y?z=1 ."),
        ("en", "treebank", "(ada.obi@mail-box.ng)", "( ada.obi@mail-box.ng )"),
        ("en", "titles", "Mr. Ito is in Rome. Ada left.", "Mr. Ito is in Rome . Ada left ."),
        ("ko", "korean", "부산에 왔다.", "부 산 에 왔 다 ."),
        ("fr", "french", "L’homme n'aime qu'Anne.", "L’ homme n' aime qu' Anne ."),
        ("fr", "french", "Aujourd’hui, quelqu'un", "Aujourd’hui , quelqu'un"),
        ("fr", "french", "Ira-t-il à Saint-Malo ?", "Ira -t-il à Saint-Malo ?"),
        ("fr", "french", "M. Roy, pense-il, a 2 500 000 €", "M. Roy , pense -il , a 2~500~000 €"),
        ("wo", "hyphens", "Penku-jant, ak Keur-Massar.", "Penku - jant , ak Keur - Massar ."),
        ("ig", "igbo words", "Ọ na-agụ n'Aba.", "Ọ na - agụ n'Aba ."),
        ("ig", "igbo words", "www.bbc.com", "www . bbc . com"),
        ("ig", "igbo tags", "Ọ na-agụ n'Aba.", "Ọ na- agụ n' Aba ."),
        ("tr", "suffix apart", "İpek'in evi Van'dan uzak.", "İpek 'in evi Van 'dan uzak ."),
        ("tr", "apostrophe apart", "Van’dan geldi.", "Van ’ dan geldi ."),
        ("tr", "suffix kept", "Van'dan geldi.", "Van'dan geldi ."),
        ("de", "ordinals", "Am 7. April 2001. Dann z.B. Ina", "Am 7. April 2001 . Dann z.B. Ina"),
        ("he", "hebrew", "ח״כ בתל־אביב, צה״ל.", "ח״כ בתל ־ אביב , צה״ל ."),
        ("he", "hebrew", "ג'ורג' הוא עו\"ד.", "ג'ורג' הוא עו\"ד ."),
        ("hy", "armenian", "Ո՞վ է ԱՄՆ-ում։", "Ո՞վ է ԱՄՆ-ում ։"),
        ("hy", "armenian apart", "Ինչպե՞ս է ԱՄՆ-ում։", "Ինչպե՞ս է ԱՄՆ - ում ։"),
        ("vi", "vietnamese", "Giáo viên dạy học sinh học.", "Giáo~viên dạy học~sinh học ."),
        ("vi", "vietnamese", "Ông Lê Văn Tám ở Cần Thơ.", "Ông Lê~Văn~Tám ở Cần~Thơ ."),
        ("vi", "underscores", "Giáo viên ở Hà Nội.", "Giáo_viên ở Hà_Nội ."),
        ("zh", "characters", "李华2008年去广州。", "李 华 2 0 0 8 年 去 广 州 。"),
        ("zh", "chinese", "2010年王小明在北京大学学习。", "2010年 王小明 在 北京 大学 学习 。"),
        ("zh", "chinese", "他喜欢音乐和历史。", "他 喜欢 音乐 和 历史 。"),
        ("ja", "japanese", "私は大阪に行きました。", "私 は 大阪 に 行き まし た 。"),
        ("bo", "tibetan", "སྒྲོལ་མ་སློབ་གྲྭ་ལ་འགྲོ།", "སྒྲོལ་མ་ སློབ་གྲྭ་ ལ་ འགྲོ །"),
        ("km", "khmer", "សុខាទៅផ្សារ។", "សុខា ទៅ ផ្សារ ។"),
        ("th", "thai", "สมชายชอบอาหาร ไปกรุงเทพ", "สมชาย ชอบ อาหาร ไป กรุงเทพ"),
    ],
)
def test_text_is_cut_as_the_training_set_is(code, name, text, expected):
    segmenter = Segmenter.learn(code, sentences_of(name))
    assert forms(segmenter.words(text)) == expected
    decomposed = unicodedata.normalize("NFD", text)
    assert forms(segmenter.words(decomposed)) == unicodedata.normalize("NFC", expected)


@pytest.mark.parametrize(
    ("code", "sentences", "text", "expected"),
    [
        ("es", SPANISH, "Del río al mar.", "De el río a el mar ."),
        ("es", SPANISH, "Solo quiere comprarlo, dámelo", "Solo quiere comprar lo , da me lo"),
        ("en", ENGLISH, "Ada's cat won't, mustn't.", "Ada 's cat will not , must n't ."),
        ("he", HEBREW, "בבית, בספר, בנק", "ב בית , ב ספר , בנק"),
    ],
)
def test_multiword_tokens_become_their_words(tmp_path, code, sentences, text, expected):
    assert forms(learn_segmenter(code, *treebank(tmp_path, sentences)).words(text)) == expected


def test_a_word_of_a_multiword_token_has_its_own_characters_if_it_is_written_out(tmp_path):
    segmenter = learn_segmenter("es", *treebank(tmp_path, SPANISH))
    expected = [("de", 1, 4), ("el", 1, 4), ("ver", 6, 9), ("lo", 9, 11)]
    assert segmenter.words(" del\r\nverlo") == expected


def test_conllu_is_read_as_people_save_it(tmp_path):
    clean, path = conllu(SPANISH), Path(tmp_path / "train.txt")
    path.write_text(clean)
    expected = read_tokens(path)
    assert expected[0][1] == ("del", ("de", "el"), True) and len(expected) == 4
    for variant in (
        "\ufeff" + clean.replace("\n", "\r\n"),
        clean.replace("\t", " "),
        clean.replace("\n\n", "\n\t\t\n\n").rstrip(),
        clean.replace("\n2-3\t", "\n1.1\tvoy" + "\t_" * 8 + "\n2-3\t"),
        unicodedata.normalize("NFD", clean),
    ):
        path.write_bytes(variant.encode())
        assert read_tokens(path) == expected
    path.write_text("1\tcan" + "\t_" * 7 + "\tSpaceAfter=No\n2\tnot" + "\t_" * 8)
    assert read_tokens(path) == [[Token("cannot", ("can", "not"))]]
    path.write_text("del\tO\n")
    assert read_tokens(path) == read_tokens(Path(tmp_path / "gone.conllu")) == []


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("treebank", "Ask Dr. Eze.\nHe is in Lagos. Go!", "Ask Dr. Eze .|He is in Lagos .|Go !"),
        ("igbo tags", "Fr. Okeke bịara. Ọ lara.", "Fr . Okeke bịara .|Ọ lara ."),
        ("ordinals", "Am 9. März kam er. Sie ging.", "Am 9. März kam er .|Sie ging ."),
        ("spaces only", "Mikel heldu dela. Ane ere bai.", "Mikel heldu dela.|Ane ere bai."),
        ("chinese", "他去了上海。他喜欢北京。", "他 去 了 上海 。|他 喜欢 北京 。"),
        ("treebank", " \u200b\n", ""),
    ],
)
def test_no_sentence_ends_at_a_stop_that_belongs_to_its_word(name, text, expected):
    segmenter = Segmenter.learn("und", sentences_of(name))
    sentences = segmenter.sentences(text, SentenceSplitter("und", SentenceConfig()))
    assert "|".join(map(forms, sentences)) == expected


@pytest.mark.parametrize("name", TRAINING)
def test_any_text_keeps_its_characters_and_their_places(name, tmp_path):
    sentences, draw = sentences_of(name), random.Random(0)
    task = Task("t", "tagging", [Example(words, words) for words in sentences], [], [])
    config, folder = TaskConfig(benchmark="ud-basque"), Path(tmp_path)
    write_segmenter(learn_segmenter("und", config, task, folder), folder)
    segmenter, split = load_segmenter(Path(tmp_path)), SentenceSplitter("und", SentenceConfig())
    assert segmenter == Segmenter.learn("und", sentences)
    odd = [*" \t\n\xa0.,'’-\"(_%1İß\u0301𠀀ー་", ". ", "👩‍👩‍👧", "www.a.b"]
    parts = [word for sentence in sentences for word in sentence] + odd * 2
    for _ in range(60):
        text = "".join(draw.choices(parts, k=draw.randrange(15)))
        words = [word for sentence in segmenter.sentences(text, split) for word in sentence]
        assert words == segmenter.words(text)
        written = [text[word.start : word.end] for word in words]
        assert "".join("".join(written).split()) == "".join(text.split()), text
        for word, characters in zip(words, written, strict=True):
            spelling = unicodedata.normalize("NFC", characters).replace("_", " ").split()
            assert word.form.replace("_", " ").split() == spelling and word.form.strip()


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    (tmp_path / FILE).write_text(json.dumps({"version": 1, "marks": 3}))
    with pytest.raises(UserError, match="is damaged"):
        load_segmenter(Path(tmp_path))
    (tmp_path / FILE).write_text(json.dumps({"version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        load_segmenter(Path(tmp_path))


def test_marks_that_are_letters_cut_no_word(tmp_path):
    predict = predictor_of(shutil.copytree(CASES / "letters-cut-words", tmp_path / "case"))
    (record,) = predict("Ulug‘bek O‘zbekistonda yashaydi.")
    found = [(entity["text"], entity["type"]) for entity in record["entities"]]
    assert found == [("Ulug‘bek", "PER"), ("O‘zbekistonda", "LOC")]
    assert predict("Ինչպե՞ս צה״ל")[0]["tokens"] == ["Ինչպե՞ս", "צה״ל"]


def test_thai_is_cut_into_words(tmp_path):
    predict = predictor_of(shutil.copytree(CASES / "thai-predict", tmp_path / "case"))
    (record,) = predict("สมชายไปกรุงเทพ")
    assert record["tokens"] == ["สมชาย", "ไป", "กรุงเทพ"]
    assert record["tags"] == ["B-PER", "O", "B-LOC"]


def test_a_set_that_is_cut_at_hyphens_finds_such_entities_in_raw_text(tmp_path):
    config = (CASES / "thai-predict" / "c.yaml").read_text()
    (tmp_path / "c.yaml").write_text(config.replace("language: th", "language: wo"))
    sentence = "Mu\tO\n{}\tO\nsowu\tB-LOC\n-\tI-LOC\njant\tI-LOC\n.\tO\n\n"
    (tmp_path / "train.tsv").write_text("".join(map(sentence.format, ["dem", "dëkk", "jóge"] * 4)))
    (tmp_path / "test.tsv").write_text(sentence.format("ñëw"))
    predict = predictor_of(tmp_path)
    (record,) = predict("Mu dem sowu-jant.")
    assert record["tags"] == ["O", "O", "B-LOC", "I-LOC", "I-LOC", "O"]
    assert [entity["text"] for entity in record["entities"]] == ["sowu-jant"]
    assert (tmp_path / "run/results/s/t/seed-0/model/segmenter.json").exists()
    assert predict([["sowu-jant"]])[0]["tokens"] == ["sowu-jant"]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_fitted_system_keeps_its_segmenter_or_else_learns_it(tmp_path, monkeypatch, is_kept):
    treebank(tmp_path, SPANISH)
    if not is_kept:  # as in runs of the first release
        monkeypatch.setattr("tasks.pipeline.fits.write_segmenter", lambda *_: None)
    (tmp_path / "c.yaml").write_text(
        "language: es\noutput: run\nseeds: 1\nsystems: {s: {type: majority}}\n"
        "tasks: {t: {kind: tagging, keep_copies: true,\n"
        "  train: train.conllu, dev: dev.conllu, test: test.conllu}}"
    )
    tasks.run(tmp_path / "c.yaml")
    assert (tmp_path / "run/results/s/t/seed-0/model" / FILE).exists() == is_kept
    if is_kept:
        (tmp_path / "train.conllu").unlink()
    (record,) = tasks.predictor(tmp_path / "c.yaml", "s", "t")("Vengo del mar")
    assert record["tokens"] == ["Vengo", "de", "el", "mar"]
