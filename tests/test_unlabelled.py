"""What `predict --file` finds in a file."""

import itertools

import pytest
from served import stand_in
from toy import ROOT

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.unlabelled import read_items
from tasks.kinds import KINDS

TEXTS = ["Ona, ederra", "Txarra da"]
WORDS = [("Ane", "da"), ("Jon", "dator")]
BY_NUMBER = {"text": 1, "label": 2}


def read(folder, name, content, kind, columns):
    """A `name` may end in the form to give, as in `a.txt csv`."""
    name, *form = name.split()
    (folder / name).write_text(content)
    return list(read_items(Path(folder / name), KINDS[kind], Columns(**columns), {"N", "V"}, *form))


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.txt", "Ona, ederra\n\nTxarra da\n", {}),
        ("a.txt", "Ona, ederra\nTxarra da\n", BY_NUMBER),
        ("a.txt csv", "text\tlabel\nOna, ederra\t0\nTxarra da\t1\n", {}),
        ("a.txt csv", "Ona, ederra\t0\nTxarra da\t1\n", BY_NUMBER),
        ("a.csv", 'text,label\n"Ona, ederra",0\nTxarra da,\n', {}),
        ("a.csv", 'text,label\n"Ona, ederra",0\nTxarra da,1\n', BY_NUMBER),
        ("a.csv", '"Ona, ederra";0\nTxarra da;1\n', BY_NUMBER),
        ("a.csv", '"Ona, ederra"\nTxarra da\n', BY_NUMBER),
        ("a.csv", 'id,text\n1,"Ona, ederra"\n2,Txarra da\n', BY_NUMBER),
        ("a.csv", 'text\n"Ona, ederra"\nTxarra da\n', {}),
        ("a.csv", "Text\nOna, ederra\nTxarra da\n", {}),
        ("a.jsonl", '{"Text": "Ona, ederra"}\n{"text": "Txarra da", "label": 1}', {}),
        ("a.txt jsonl", '{"text": "Ona, ederra"}\n{"text": "Txarra da"}', {}),
        ("a.txt csv", "id\ttext\n1\tOna, ederra\n2\tTxarra da\n", {}),
    ],
    ids=range(14),
)
def test_texts_come_without_headers_or_labels(tmp_path, name, content, columns):
    found = read(tmp_path, name, content, "classification", columns)
    assert [item if isinstance(item, str) else " | ".join(item) for item in found] == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.txt conll", "Ane N\nda V\n\nJon N\ndator V\n", {}),
        ("a.conll", "Ane 1\nda 0\n\nJon 1\ndator 0\n", {}),
        ("a.txt conll", "Ane N x\nda V x\n\nJon N x\ndator V x\n", BY_NUMBER),
        ("a.txt conll", "word pos\nAne N\nda V\n\nJon N\ndator V\n", {}),
        ("a.tsv", "word\nAne\nda\n\nJon\ndator\n", {}),
        ("a.tsv", "word\tsentence\nAne\t1\nda\t1\nJon\t2\ndator\t2\n", {}),
        ("a.conllu", "1\tAne{0}2\tda{0}\n1\tJon{0}2\tdator{0}".format("\t_" * 8 + "\n"), {}),
        ("a.txt conll", "word\nAne\nda\n\nJon\ndator\n", {}),
        ("a.tsv", "Ane\tN\nda\tV\n\nJon\tN\ndator\tV\n", {}),
        ("a.txt conll", "Ane N\nda V\n\nJon N\ndator V\n", {"label": "pos_tags"}),
        ("a.txt conll", "Ane\nda\n\nJon\ndator\n", BY_NUMBER),
    ],
    ids=range(11),
)
def test_words_come_as_their_sentences(tmp_path, name, content, columns):
    assert read(tmp_path, name, content, "tagging", columns) == WORDS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Ona, ederra\nTxarra da\n"),
        ("a.csv", 'id,text\n1,"Ona, ederra"\n2,Txarra da\n'),
        ("a.tsv", "id\ttext\n1\tOna, ederra\n2\tTxarra da\n"),
        ("a.jsonl", '{"Text": "Ona, ederra"}\n{"text": "Txarra da"}'),
    ],
    ids=range(4),
)
def test_whole_texts_are_not_taken_for_words(tmp_path, name, content):
    assert read(tmp_path, name, content, "tagging", {}) == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "a", "a.md", "a.csv text"])
@pytest.mark.parametrize("kind", ["tagging", "classification"])
def test_a_text_file_is_text_whatever_its_lines_resemble(tmp_path, name, kind):
    lines = ["text", "Ane N", "1\tAne", "id,text", "# Kaixo", "__label__a Bai", '{"text": "a"}']
    for line in lines:
        assert read(tmp_path, name, f"{line}\n\n{line}\n", kind, BY_NUMBER) == [line, line]


@pytest.mark.parametrize("name", ["header-words", "numbered", "one-line", "questions"])
def test_every_word_of_prose_is_labelled(caplog, name):
    path = ROOT / "tests/cases/prose-taken-for-columns" / f"{name}.txt"
    predictor = stand_in("entities")
    words = [word for record in predictor(predictor.items_in(path)) for word in record["tokens"]]
    assert "".join(words) == "".join(path.read_text().split())
    assert not caplog.text


@pytest.mark.parametrize("content", ["Miren B-PER\nda O\n", "# id = 1\n1\tMiren\t_\n2\tda\t_\n"])
def test_columns_that_are_read_as_text_get_one_warning_unless_that_was_asked(
    tmp_path, caplog, content
):
    path = tmp_path / "a.txt"
    path.write_text(content)
    predictor = stand_in("entities")
    assert list(predictor.items_in(path, "text")) == content.splitlines() and not caplog.text
    assert list(predictor.items_in(path)) == content.splitlines()
    assert caplog.text.count("looks like a row of a task file") == 1
    assert list(predictor.items_in(path, "conll")) == [("Miren", "da")]


def test_sentences_beside_numbers_are_not_taken_for_tagged_words(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("They saw Lurdo again.\t2020\nWe talked about Galtzu.\t2021\n")
    with pytest.raises(UserError, match="its columns are not known"):
        list(stand_in("entities").items_in(path))


def test_a_form_that_is_unknown_or_does_not_suit_the_task_is_refused(tmp_path):
    with pytest.raises(UserError, match="Did you mean `jsonl`"):
        read(tmp_path, "a.txt json", "Ane", "tagging", {})
    with pytest.raises(UserError, match="`classification` labels whole texts"):
        read(tmp_path, "a.txt conll", "Ane N", "classification", {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_blank_text_has_no_record(kind):
    predictor = stand_in(kind)
    records = predictor(["", " \t\n", {"text": "\xa0"} if kind != "span_pair" else "", "[a] [b]"])
    assert [record["index"] for record in records] == [3]


def test_a_pair_may_be_in_one_cell(tmp_path):
    (tmp_path / "a.csv").write_text('id,text\n1,"Bat da.\nBi da."\n')
    predictor = stand_in("regression", pairs=True)
    (record,) = predictor(predictor.items_in(tmp_path / "a.csv"))
    assert (record["text"], record["text_pair"]) == ("Bat da.", "Bi da.")


def test_an_invisible_text_or_a_blank_pair_has_no_record():
    assert stand_in("classification")(["\u200b\ufeff", "\xad"]) == []
    assert stand_in("regression", pairs=True)(["", "\t", (" ", "")]) == []


@pytest.mark.parametrize("name", ["a.txt", "a.conll", "a.conllu"])
def test_a_sentence_past_the_parsers_limit_is_named_and_the_rest_are_parsed(tmp_path, caplog, name):
    sentences = [["Ane", "da"], ["luze"] * 2001, ["Jon", "dator"]]
    row = {"a.txt": "{1} ", "a.conll": "{1}\n", "a.conllu": "{0}\t{1}" + "\t_" * 8 + "\n"}[name]
    blocks = ("".join(map(row.format, itertools.count(1), words)) for words in sentences)
    (tmp_path / name).write_text("\n".join(blocks))
    predictor = stand_in("treebank")
    records = predictor(predictor.items_in(tmp_path / name))
    assert {r["index"]: r["tokens"] for r in records} == {0: sentences[0], 2: sentences[2]}
    assert "Item 2: this sentence has 2,001 words" in caplog.text and "`luze luze" in caplog.text


def test_short_texts_are_not_joined_into_a_sentence(tmp_path):
    found = read(tmp_path, "a.csv", "id,text\n1,Ane\n2,Jon Goñi\n3,Miren\n", "tagging", {})
    assert found == ["Ane", "Jon Goñi", "Miren"]


@pytest.mark.parametrize("tag", ["", " N", "\t_", "\t0"])
@pytest.mark.parametrize("name", ["a.conll", "a conll"])
def test_a_word_that_could_head_a_column_is_a_word(tmp_path, name, tag):
    words = ("Give", "each", "word", "a", "form")
    content = "".join(f"{word}{tag}\n" for word in words)
    assert read(tmp_path, name, content, "tagging", {}) == [words]


@pytest.mark.parametrize(
    "content",
    [
        "1\tAne da.\n2\tJon dator.\n",
        "Ane da\nJon dator\n",
        "Nor da ?\nNon da ?\n" * 2,
        "A word tag\n" * 4,
    ],
)
def test_columns_with_no_header_and_no_labels_are_not_guessed(tmp_path, content):
    with pytest.raises(UserError, match="neither a header nor the task's labels"):
        read(tmp_path, "a.tsv", content, "tagging", {})


@pytest.mark.parametrize(
    "row", ["# 1 fan,new", "# 1 fan,", "# 1 fan", '"# 1 fan, yes",new', "# 1 fan, yes, too"]
)
def test_a_row_that_is_skipped_as_a_comment_gets_a_warning(tmp_path, caplog, row):
    start = '# above\ntext,label\n"a\n# b",N\n# c,N\n'
    items = read(tmp_path, "a.csv", start, "classification", {})
    assert items == [("a\n# b",), ("# c",)] and not caplog.text
    assert read(tmp_path, "a.csv", start + row, "classification", {}) == items
    assert "1 row(s) start with `# `" in caplog.text and "a.csv:6" in caplog.text


def test_texts_in_a_script_without_spaces_are_not_joined_into_a_sentence(tmp_path):
    found = read(tmp_path, "a.csv", "id,text\n1,他在北京。\n2,我很好\n", "tagging", {})
    assert found == ["他在北京。", "我很好"]


@pytest.mark.parametrize(
    ("name", "header", "pattern", "kind", "columns"),
    [
        ("a.csv", "Title\n\nid,text\n", '{0},"Ona {0},\n\n""da"" bai"\n', "classification", {}),
        ("a.csv", "id;text\r\n", '{0};"Ona {0}\r\nda"\r\n', "tagging", {}),
        ("a.csv", "", '"Ona {0}\nda";1\n', "classification", BY_NUMBER),
        ("a.tsv", "text\tid\n", 'Ona "{0} da\t1\n', "classification", {}),
        ("a.tsv", "text\tid\n", '"Ona {0}\nda"\t1\n', "classification", {}),
        ("a.csv", "word,sentence\n", "Ane,{0}\nda,{0}\n{0},{0}\n", "tagging", {}),
        ("a.tsv", "word\ttag\n", '# sent_id = {0}\nAne\tN\n"\tV\n\n', "tagging", {}),
        ("a.conll", "", "# sent_id = {0}\nAne N\n# V\n{0} V\n\n", "tagging", {}),
        (
            "a.conllu",
            "",
            "# text\n1\tA{0}" + "\t_" * 8 + "\n2\tda" + "\t_" * 8 + "\n\n",
            "tagging",
            {},
        ),
        ("a.jsonl", "", '{{"word": "A", "sentence": {0}}}\n' * 2, "tagging", {}),
        ("a.txt", "", "Ona {0} da\n", "classification", {}),
    ],
    ids=range(11),
)
def test_a_file_is_streamed_as_it_would_be_whole(
    tmp_path, monkeypatch, name, header, pattern, kind, columns
):
    content = header + "".join(map(pattern.format, range(700)))
    whole = read(tmp_path, name, content, kind, columns)
    assert len(whole) == 700
    monkeypatch.setattr("tasks.data.fields.SAMPLE_SIZE", 37)
    assert read(tmp_path, name, content, kind, columns) == whole

    # What comes before a fault is handed out before the fault is seen.
    (tmp_path / name).write_bytes(content.encode() + b"\xff")
    items = read_items(Path(tmp_path / name), KINDS[kind], Columns(**columns), {"1", "N", "V"})
    assert list(itertools.islice(items, 600)) == whole[:600]
    with pytest.raises(UserError, match="not utf-8"):
        list(items)


def test_a_quoted_cell_may_first_span_lines_after_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("tasks.data.fields.SAMPLE_SIZE", 10)
    content = "id\ttext\n" + "1\tOna da\n" * 20 + '2\t"Bat\nbi"\n3\t"Bai" esan du\n'
    items = read(tmp_path, "a.tsv", content, "classification", {})
    assert items[19:] == [("Ona da",), ("Bat\nbi",), ('"Bai" esan du',)]


@pytest.mark.parametrize("kind", ["classification", "entities"])
def test_an_image_or_a_null_text_does_not_stop_a_folder(tmp_path, caplog, kind):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    (tmp_path / "b.jsonl").write_text('{"text": null, "id": 1}\n{"text": "Bat.", "id": 2}\n')
    predictor = stand_in(kind)
    assert [record["id"] for record in predictor(predictor.items_in(tmp_path, keep=["id"]))] == [2]
    assert "a.png" in caplog.text and "b.jsonl:1" in caplog.text
