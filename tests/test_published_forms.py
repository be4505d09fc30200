"""Task files as corpora and tools publish them."""

import csv
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import yaml
from toy import ROOT

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.data.unlabelled import named_form, read_items
from tasks.kinds import KINDS

CASES = Path(ROOT / "tests" / "cases")
ROWS = [{"text": "#Korrika hasi da", "label": "kirola"}, {"text": "Bai, ez", "label": "kultura"}]
TEXTS = [((row["text"],), (row["label"],)) for row in ROWS]
WORDS = [(("Ane", "Goñi", "da"), ("B-PER", "I-PER", "O")), (("#", "Bilbon"), ("O", "B-LOC"))]


def case(name):
    """The task of a folder of cases, and its training and test files as they are read."""
    settings = yaml.safe_load((CASES / name / "c.yaml").read_text())["tasks"]["t"]
    paths = {split: CASES / name / settings[split] for split in ("train", "test")}
    config = TaskConfig(**settings | paths)
    train = read_examples(config.train, config.kind, config.columns, config.labels)
    return train, Task.read("t", config).test


def check(path, kind, expected, **columns):
    """`predict` must find the same inputs as training does."""
    path, labels = Path(path), {label for _, labels in expected for label in labels}
    assert read_examples(path, KINDS[kind], Columns(**columns)) == expected
    form = None
    if named_form(path, None) == "text":
        form = "conll" if KINDS[kind].labels_words else "csv"
    items = read_items(path, KINDS[kind], Columns(**columns), labels, form)
    assert list(items) == [inputs for inputs, _ in expected]


def written(folder, name, content):
    (folder / name).write_bytes(content.encode())
    return Path(folder / name)


def test_case_numeric_labels():
    for split, examples in zip(("train", "test"), case("numeric-labels"), strict=True):
        with (CASES / f"numeric-labels/{split}.csv").open() as file:
            assert [e.labels[0] for e in examples] == [row["label"] for row in csv.DictReader(file)]
        assert {example.labels[0] for example in examples} == {"0.0", "0.5", "1.0"}


def test_case_wikiann_prefix():
    train, test = case("wikiann-prefix")
    assert test[0] == (("Jon", "gaur", "Gasteizen", "dago", "."), ("B-PER", "O", "B-LOC", "O", "O"))
    assert not any(":" in word for words, _ in train + test for word in words)
    check(CASES / "wikiann-prefix/test", "entities", test)


def test_case_tsv_quoted_newline():
    train, test = case("tsv-quoted-newline")
    assert (len(train), len(test)) == (18, 6)
    for split in ("train", "test"):
        with open(path := CASES / f"tsv-quoted-newline/{split}.tsv", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        check(path, "classification", [((row["text"],), (row["category"],)) for row in rows])


@pytest.mark.parametrize("name", ["fasttext-labels", "doccano-label-list"])
def test_case_labels_before_the_text_or_in_a_list(name):
    train, test = case(name)
    assert (len(train), len(test)) == (18, 6)
    assert train[4] == (
        ("Museoak antzinako ontzi asko erakutsiko ditu udaberri honetan.",),
        ("albistea",),
    )
    assert {example.labels for example in test} == {("albistea",), ("kultura",)}


def test_case_doccano_spans():
    _, test = case("doccano-spans")
    assert test[2] == (("Miren", "orain", "Iruñean", "dago", "."), ("B-PER", "O", "O", "O", "O"))


def test_case_uner_advice():
    assert case("uner-advice") == case("wikiann-prefix")
    check(CASES / "uner-advice/test.iob2", "entities", case("wikiann-prefix")[1])


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (("0.0", "0.5", "1.0"), [1, 0.5, 0], ["1.0", "0.5", "0.0"]),
        (("1.0", "2.0", "3.0"), [1.0, "2", "3.00"], ["1.0", "2.0", "3.0"]),
        (("2", "1", "0"), ["0.0", 2.0, 1], ["0", "2", "1"]),
        (("ez", "bai"), ["1.0", 0, "bai"], ["bai", "ez", "bai"]),
    ],
)
def test_a_number_that_is_listed_is_itself_however_it_is_written(tmp_path, names, given, expected):
    path = written(tmp_path, "a.json", json.dumps([{"text": "a", "label": one} for one in given]))
    assert [
        e.labels[0] for e in read_examples(path, KINDS["classification"], names=names)
    ] == expected


def test_a_number_among_fractions_is_not_counted_from_zero(tmp_path):
    path = written(tmp_path, "a.csv", "text,label\na,2\n")
    with pytest.raises(UserError, match="none is counted from 0"):
        read_examples(path, KINDS["classification"], names=("0.5", "1.5", "2.5"))


BY_COLUMN = {name: [row[name] for row in ROWS] for name in ("text", "label")}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        {"version": "1.0", "data": ROWS},
        {"schema": {"fields": []}, "data": ROWS},
        {"features": [{"name": "text"}], "rows": [{"row_idx": 0, "row": row} for row in ROWS]},
        {"columns": ["text", "label"], "index": [0, 1], "data": [[*r.values()] for r in ROWS]},
        BY_COLUMN,
        {name: dict(enumerate(values)) for name, values in BY_COLUMN.items()},
        dict(enumerate(ROWS)),
        [{"data": row["text"], "label": [row["label"]]} for row in ROWS],
        [{"text": row["text"], "cats": [row["label"]], "entities": []} for row in ROWS],
        [{"text": row["text"], "annotations": [{"label": row["label"]}] * 2} for row in ROWS],
    ],
    ids=range(11),
)
def test_json_and_its_wrappers(tmp_path, content, indent):
    path = written(tmp_path, "a.json", "\ufeff" + json.dumps(content, indent=indent))
    check(path, "classification", TEXTS)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.txt", json.dumps(ROWS, indent=1), {}),
        ("a.jsonl", "\n".join(json.dumps(row, indent=1) for row in ROWS), {}),
        ("a.jsonl", "# v2\n" + "\n// next\n".join(map(json.dumps, ROWS)), {}),
        ("a.txt", "# v2\n__label__kirola #Korrika hasi da\nBai, ez\t__label__kultura\n", {}),
        ("a.tsv", "ID\ttweet\tlabel\n1\t#Korrika hasi da\tkirola\n2\tBai, ez\tkultura\n", {}),
        ("a.tsv", "sentence\tlabel\n#Korrika hasi da\tkirola\n# b\nBai, ez\tkultura\n", {}),
        ("a.tsv", "# a\n#Korrika hasi da\tkirola\nBai, ez\tkultura\n", {"text": 1, "label": 2}),
        ("a.csv", '# a\n#Korrika hasi da,kirola\n"Bai, ez",kultura\n', {"text": 1, "label": 2}),
        ("a.csv", "text,label\n#Korrika hasi da,['kirola']\n\"Bai, ez\",['kultura']\n", {}),
        ("a.csv", '#,text,label\n1,#Korrika hasi da,kirola\n2,"Bai, ez",kultura\n', {}),
        (
            "a.csv",
            "# id, text, label\n" * 30
            + 'text,label\n# a,b,"c\n#Korrika hasi da,kirola\n# d, e\n# f,\n"Bai, ez",kultura\n#\n',
            {},
        ),
    ],
    ids=range(11),
)
def test_texts_among_comments(tmp_path, name, content, columns):
    check(written(tmp_path, name, content), "classification", TEXTS, **columns)


def test_a_text_may_start_as_a_comment_does(tmp_path):
    path = written(tmp_path, "a.csv", 'text,label\n# 1 da,a\n"Bat\n# Bi\nHiru",a\n')
    check(path, "classification", [(("# 1 da",), ("a",)), (("Bat\n# Bi\nHiru",), ("a",))])


def test_between_tabs_a_row_with_a_label_is_no_comment(tmp_path):
    path = written(tmp_path, "a.tsv", "text\tlabel\n# 1 da\ta\n# checked\t\nBi\tb\n")
    check(path, "classification", [(("# 1 da",), ("a",)), (("Bi",), ("b",))])


def test_any_text_survives_the_csv_module_between_tabs(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        texts = ["a" + "".join(rng.choices('ab,#"\n\t ', k=8)) + "b" for _ in range(5)]
        with (tmp_path / "a.tsv").open("w", newline="") as file:
            csv.writer(file, delimiter="\t").writerows(
                [("label", "text"), *(("x", t) for t in texts)]
            )
        check(tmp_path / "a.tsv", "classification", [((text,), ("x",)) for text in texts])


def test_pairs_under_their_usual_names(tmp_path):
    path = written(tmp_path, "a.tsv", "question\tsentence\tlabel\nNor?\tAne.\tbai\n")
    check(path, "classification", [(("Nor?", "Ane."), ("bai",))])
    path = written(tmp_path, "a.jsonl", '{"premise": "Nor?", "hypothesis": "Ane.", "label": 1}')
    check(path, "classification", [(("Nor?", "Ane."), ("1",))])


def by_word(line, above=""):
    sentences = (enumerate(zip(*sentence, strict=True), 1) for sentence in WORDS)
    return "\n".join(
        above + "".join(line.format(n=n, word=word, tag=tag) + "\n" for n, (word, tag) in sentence)
        for sentence in sentences
    )


def by_sentence(write):
    return "tokens\tner_tags\n" + "".join(f"{write(w)}\t{write(t)}\n" for w, t in WORDS)


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- -X- O\n\n" + by_word("{word} NNP B-NP {tag}"),
        "-DOCSTART- -X- O\n" + by_word("{word} -X- _ {tag}"),
        by_word("{word} _ _ {tag}", "# id 4f2a\tdomain=eu\n"),
        by_word("{n}\t{word}\t{tag}\t-\t-", "# sent_id = 1\n# text = Ane\n"),
        by_word("{n}\t{word}\t{tag}\tO", "#\thttp://example.org [2009]\n"),
        by_word("{n} {word} {tag}"),
        by_word("zh-min-nan:{word}\t{tag}"),
        by_word("{word} {tag}", "# Checked twice, in May\n#\n# todo\n"),
        by_word("{word}\t{tag}", "#begin document (a)\n##\n"),
        by_sentence(list),
        by_sentence(json.dumps),
        by_sentence(lambda parts: str(list(parts)).replace(", ", " ")),
        json.dumps({"tokens": [w for w, _ in WORDS], "ner_tags": [t for _, t in WORDS]}),
        json.dumps([{"words": w, "pos_tags": w, "ner_tags": t, "label": 1} for w, t in WORDS]),
        json.dumps(
            [
                {"sentence_id": number, "words": word, "labels": tag}
                for number, sentence in enumerate(WORDS)
                for word, tag in zip(*sentence, strict=True)
            ]
        ),
    ],
    ids=range(15),
)
def test_sentences_as_corpora_publish_them(tmp_path, content):
    check(written(tmp_path, "a.txt", content), "entities", WORDS)


@pytest.mark.parametrize("line", ["{n}\t{word}\t{tag}", "{n}\t{word}\t_\t{tag}" + "\t_" * 6])
def test_a_rare_tag_on_a_numbered_first_word_is_no_header(tmp_path, line):
    content = line.format(n=1, word="Kaixo", tag="INTJ") + ("\n\n" + by_word(line)) * 20
    assert len(read_examples(written(tmp_path, "a.txt", content), KINDS["tagging"])) == 41


def test_words_with_a_colon_keep_it_unless_all_have_a_language(tmp_path):
    path = written(tmp_path, "a.txt", "eu:Ane\tO\nda\tO\n\nre:re:\tO\n")
    check(path, "tagging", [(("eu:Ane", "da"), ("O", "O")), (("re:re:",), ("O",))])
    path = written(tmp_path, "a.txt", "eu:eu:\tO\neu::\tO\n\nes:a\tO\n")
    check(path, "tagging", [(("eu:", ":"), ("O", "O")), (("a",), ("O",))])


@pytest.mark.parametrize(
    ("content", "remedy", "columns"),
    [
        (by_word("{n}\t{word}\t{tag}\tB-X"), "text: 2, label: 3", {"text": 2, "label": 3}),
        (by_word("7\t{word}\t{tag}"), "text: 2, label: 3", {"text": 2, "label": 3}),
    ],
    ids=range(2),
)
def test_the_remedy_for_doubtful_columns_works(tmp_path, content, remedy, columns):
    path = written(tmp_path, "a.txt", content)
    with pytest.raises(UserError, match=remedy):
        read_examples(path, KINDS["entities"])
    check(path, "entities", WORDS, **columns)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.txt", by_word("eu:{word}\t{tag}"), {"text": 1, "label": 2}),
        ("a.txt", by_word("{word} x {tag}"), {"label": 3}),
        ("a.txt", by_word("{word} x {tag}"), {"text": 1}),
        ("a.txt", "word\ttag\n" + by_word("{word}\t{tag}"), {"text": "Word", "label": "tag"}),
        ("a.txt", by_word("{n}\t{word}\t_\t{tag}" + "\t_" * 6), {"text": "FORM", "label": "UPOS"}),
        ("a.conllu", by_word("{n}\t{word}\t_\t{tag}" + "\t_" * 6), {"text": 2, "label": 4}),
        (
            "a.json",
            json.dumps([{"tokens": words, "tags": tags} for words, tags in WORDS]),
            {"text": "tokens", "label": "tags"},
        ),
    ],
    ids=range(7),
)
def test_naming_the_columns_that_are_found_anyway_changes_nothing(tmp_path, name, content, columns):
    check(written(tmp_path, name, content), "tagging", WORDS)
    check(tmp_path / name, "tagging", WORDS, **columns)


def parquet(path, columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)
    return Path(path)


def test_parquet_with_the_names_of_its_classes(tmp_path):
    check(parquet(tmp_path / "a.parquet", BY_COLUMN), "classification", TEXTS)
    classes = {"names": ["kultura", "kirola"], "_type": "ClassLabel"}
    path = parquet(tmp_path / "a.parquet", BY_COLUMN | {"label": [1, 0]}, label=classes)
    check(path, "classification", TEXTS)
    assert read_examples(path, KINDS["classification"], names=("kirola", "kultura")) == TEXTS
    path = parquet(tmp_path / "a.parquet", BY_COLUMN | {"label": [-1, 0]}, label=classes)
    assert read_examples(path, KINDS["classification"]) == TEXTS[1:]


@pytest.mark.parametrize(
    "wrapped", [lambda one: [one], lambda one: {"feature": one, "_type": "List"}]
)
def test_parquet_with_lists_of_words_and_tags(tmp_path, wrapped):
    tags = wrapped({"names": ["O", "B-PER", "I-PER", "B-LOC"], "_type": "ClassLabel"})
    columns = {"tokens": [list(words) for words, _ in WORDS], "ner_tags": [[1, 2, 0], [0, 3]]}
    columns["spans"] = [["PER: Ane Goñi"], ["LOC: Bilbon"]]
    check(path := parquet(tmp_path / "a.parquet", columns, ner_tags=tags), "entities", WORDS)
    table = pyarrow.parquet.read_table(path)
    with pyarrow.ipc.new_stream(str(tmp_path / "a.arrow"), table.schema) as stream:
        stream.write_table(table)
    check(tmp_path / "a.arrow", "entities", WORDS)


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(list(row))
    book.save(path)
    return Path(path)


def test_a_workbook_with_a_title_notes_and_numbers(tmp_path):
    rows = [["Data"], [], [None, "Text", "Label"], [None, 2026, 1], ["# checked"], []]
    rows += [[None, "Bat\nbi", 0.1 + 0.2], [None, "NA", True]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Irakurri hau"]], rows=rows)
    expected = [(("2026",), ("1",)), (("Bat\nbi",), ("0.3",)), (("NA",), ("true",))]
    check(path, "classification", expected)


def test_a_workbook_of_words_or_without_a_header(tmp_path):
    rows = [line.split() for line in by_word("{word} {tag}").splitlines()]
    check(workbook(tmp_path / "a.xlsx", a=[["word", "tag"], *rows]), "entities", WORDS)
    with pytest.raises(UserError, match="without a header number them"):
        read_examples(path := workbook(tmp_path / "a.xlsx", a=rows), KINDS["entities"])
    check(path, "entities", WORDS, text=1, label=2)


@pytest.mark.parametrize("name", ["topics.xls", "topics.ods"])
def test_workbooks_of_old_excel_and_of_libreoffice(name):
    check(CASES / "workbooks" / name, "classification", [(("Bat ñ",), ("1",)), (("Bi",), ("0.5",))])


def test_of_two_sheets_that_fit_neither_is_guessed(tmp_path):
    rows = [["text", "label"], *(row.values() for row in ROWS)]
    with pytest.raises(UserError, match=r"`train` and `test` both .* hide the sheets"):
        read_examples(
            workbook(tmp_path / "a.xlsx", train=rows, test=rows[:2]), KINDS["classification"]
        )
    path = workbook(tmp_path / "a.xlsx", ["test"], train=rows, test=rows[:2])
    check(path, "classification", TEXTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "text,label\n", "cannot be read as a workbook"),
        ("a.parquet", "version https://git-lfs", "is not Parquet"),
        ("a.zip", "PK", "Unpack it"),
        ("a.json", '[{"text": "a", "label": 1},\n{"text": }]', "a.json:2: not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "[[1]]", "a.json, item 1: expected a JSON object"),
        ("a.json", "[]", "no examples"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "`train` and `test` are both"),
        ("a.json", '[{"text": "a", "label": 1}, {"text": "b", "class": 1}]', "item 2: .* no label"),
        ("a.jsonl", '{"text": "a", "label": [[0, 1, "X"]]}', "Use `kind: entities`"),
        ("a.txt", "__label__a __label__b Bat\n", "a.txt:1: .* `a` and `b`"),
        ("a.txt", "__label__a Bat\nbi\n", "a.txt:2: this line has no `__label__`"),
        ("a.csv", "text,label\nBat,a\n#Korrika\n", "a.csv:3: .* space after the `#`"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_examples(written(tmp_path, name, content), KINDS["classification"])


@pytest.mark.parametrize(
    ("kind", "name", "content", "message"),
    [
        ("classification", "a.csv", "tweet,tags,sentiment\nona da,#a,pos\n", "columns"),
        ("classification", "a.csv", "data,testua,label\n2020-01-01,ona da,pos\n", "columns"),
        ("entities", "a.jsonl", '{"text": "Ane da", "label": [[0, 3, "B-PER"]]}', "has the tag"),
        (
            "entities",
            "a.jsonl",
            '{"text": "Ane Goñi Bilbon da", "label": [[0, 2, "PER"], [2, 3, "LOC"]]}\n' * 3,
            "count words",
        ),
    ],
)
def test_what_would_be_a_guess_is_refused(tmp_path, kind, name, content, message):
    with pytest.raises(UserError, match=message):
        read_examples(written(tmp_path, name, content), KINDS[kind])
