"""Reading other tools' predictions."""

import csv
import io
import itertools
import json

import pytest
from toy import SAMPLE

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.predicted import read_predicted, score_files
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.kinds.spans import chunks


def sample(name, kind, suffix):
    paths = {split: SAMPLE / name / f"{split}.{suffix}" for split in ("train", "test")}
    config = TaskConfig(kind=kind, **paths)
    return Task.read(name, config), config


NER, TOPIC = sample("ner", "entities", "tsv"), sample("topic", "classification", "jsonl")
# The words, the gold tags, and those of a tool that finds nothing in every third sentence.
TAGGED = [(*e, e.labels if n % 3 else ("O",) * len(e.labels)) for n, e in enumerate(NER[0].test)]
LABELLED = [
    (e.inputs[0], e.labels[0], TOPIC[0].test[n - n % 3].labels[0])
    for n, e in enumerate(TOPIC[0].test)
]


def read(folder, content, task, config, name="run.txt"):
    (folder / name).write_text(content)
    warnings = []
    return read_predicted(Path(folder / name), task.test, task, config, warnings), warnings


def columns(row, sentences=TAGGED, end="\n"):
    return "".join("".join(map(row.format, *sentence)) + end for sentence in sentences)


def lines(write, items):
    return "".join(f"{write(*item)}\n" for item in items)


def table(header, rows, separator=","):
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([header, *rows])
    return file.getvalue()


def in_scheme(tags, single, last):
    written = list(tags)
    for start, end, label in chunks(tags):
        written[end - 1] = f"{single if end - start == 1 else last}-{label}"
    return written


FORMS_OF_TAGS = {
    "conll": columns("{0}\t{2}\n"),
    "conlleval": columns("{0} {1} {2}\n"),
    "docstart": "-DOCSTART- O O\n\n" + columns("{0} {1} {2}\n"),
    "gold and predicted": columns("{1} {2}\n"),
    "a tag a line": columns("{2}\n"),
    "no blank lines": columns("{2}\n", end=""),
    "a sentence a line": lines(lambda w, g, p: " ".join(p), TAGGED),
    "python lists": lines(lambda w, g, p: list(p), TAGGED),
    "json array": json.dumps([tags for *_, tags in TAGGED], indent=1),
    "jsonl": lines(lambda w, g, p: json.dumps({"tokens": w, "tags": p}), TAGGED),
    "jsonl alone": lines(lambda w, g, p: json.dumps({"tags": p}), TAGGED),
    "beside gold": lines(lambda w, g, p: json.dumps({"tokens": w, "tags": g, "pred": p}), TAGGED),
    "header": "word\tprediction\ttag\n" + columns("{0}\t{2}\t{1}\n"),
    "bioes": columns("{0} {2}\n", [(w, g, in_scheme(p, "S", "E")) for w, g, p in TAGGED]),
    "bilou": columns("{2}\n", [(w, g, in_scheme(p, "U", "L")) for w, g, p in TAGGED]),
    "lower case": columns("{0} {2}\n", [(w, g, map(str.lower, p)) for w, g, p in TAGGED]),
}
FORMS_OF_LABELS = {
    "alone": lines(lambda t, g, p: p, LABELLED),
    "capitals": lines(lambda t, g, p: p.upper(), LABELLED) + "\n\n",
    "under a header": "label\n" + lines(lambda t, g, p: p, LABELLED),
    "glue": table(("index", "prediction"), enumerate(p for *_, p in LABELLED), "\t"),
    "pandas": table(("", 0), enumerate(p for *_, p in LABELLED)),
    "gold and predicted": table(("gold", "pred"), [row[1:] for row in LABELLED]),
    "fasttext": lines(lambda t, g, p: f"__label__{p} 0.93", LABELLED),
    "json array": json.dumps([label for *_, label in LABELLED]),
    "jsonl": lines(lambda t, g, p: json.dumps({"text": t, "label": p}), LABELLED),
    "csv": table(("text", "label"), [(text, label) for text, _, label in LABELLED]),
    "beside gold": table(("text", "label", "Predicted"), LABELLED, ";"),
}


@pytest.mark.parametrize("form", FORMS_OF_TAGS)
def test_tags_in_any_form(tmp_path, form):
    assert read(tmp_path, FORMS_OF_TAGS[form], *NER) == ([tags for *_, tags in TAGGED], [])


@pytest.mark.parametrize("form", FORMS_OF_LABELS)
def test_labels_in_any_form(tmp_path, form):
    expected = [(label,) for *_, label in LABELLED]
    assert read(tmp_path, FORMS_OF_LABELS[form], *TOPIC) == (expected, [])


@pytest.mark.parametrize(
    ("kind", "names", "gold", "content", "expected"),
    [
        ("classification", ["a", "b"], ["a", "a", "b"], "1\n0\n0.0\n", [("b",), ("a",), ("a",)]),
        (
            "regression",
            [],
            ["1.0", "2.0", "3.0"],
            "1,5\n-2\n1e-3",
            [("1.5",), ("-2.0",), ("0.001",)],
        ),
        ("multilabel", [], ["a", "b", "c"], "b, a\n\n\n\n", [("a", "b"), (), ()]),
        ("multilabel", [], ["a", "b", "c"], '[]\n["c", "a"]\n["b"]', [(), ("a", "c"), ("b",)]),
    ],
)
def test_labels_alone_of_other_kinds(tmp_path, kind, names, gold, content, expected):
    examples = [Example((f"text {n}",), (label,)) for n, label in enumerate(gold)]
    config = TaskConfig(kind=kind, train="a", test="b", labels=names)
    task = Task("t", kind, examples, examples, examples)
    assert read(tmp_path, content, task, config) == (expected, [])


def test_a_parsers_conllu(tmp_path):
    row = "{}\t{}\t{}\tNOUN\t_\t_\t{}\t{}\t_\t_\n"
    gold = row.format(1, "Ni", "ni", 2, "nsubj") + row.format(2, "noa", "joan", 0, "root") + "\n"
    (tmp_path / "train.conllu").write_text(gold.replace("Ni", "Neu") + gold.replace("Ni", "Nerau"))
    (tmp_path / "test.conllu").write_text(gold * 2)
    config = TaskConfig(
        kind="treebank", train=tmp_path / "train.conllu", test=tmp_path / "test.conllu"
    )
    task, parsed = Task.read("t", config), gold + gold.replace("nsubj", "obj").replace("joan", "_")
    predicted, _ = read(tmp_path, parsed, task, config, "run.conllu")
    scores = task.kind.evaluate([example.labels for example in task.test], predicted)
    assert [scores[name] for name in ("uas", "las", "lemmas")] == [100, 75, 75]


def changed(*places):
    return [(("Zzz", *w[1:]) if n in places else w, g, p) for n, (w, g, p) in enumerate(TAGGED)]


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        (NER, columns("{0} {2}\n", changed(4, 9)), r"in 2 of \d+ sent.*sentence 5 .*:\d+\).*`Zzz`"),
        (NER, columns("{0} {2}\n", TAGGED[:2] + TAGGED[3:]), r"1 difference.*is sentence 3 "),
        (NER, columns("{0} {2}\n", TAGGED[:-2]), "2 difference.*which is missing"),
        (NER, columns("{0} {2}\n", TAGGED * 2), "one too many"),
        (NER, columns("{0} {2}\n", TAGGED[::-1]), "in another order"),
        (NER, "O\n" + FORMS_OF_TAGS["a tag a line"], r"in 1 of.*sentence 1 .*words where"),
        (NER, "O\n" + FORMS_OF_TAGS["no blank lines"], r"\d+ tags, and the test set has \d+"),
        (
            NER,
            FORMS_OF_TAGS["conll"].replace("\tB-", "\tB-X").replace("\tI-", "\tI-X"),
            "as the task",
        ),
        (TOPIC, lines(lambda t, g, p: p, LABELLED[1:]), "47 texts for 48"),
        (TOPIC, "0\n1\n" * 24, "names in the task's `labels`"),
        (
            TOPIC,
            table(("id", "label"), [*enumerate(p for *_, p in LABELLED)][::-1]),
            "row 46 comes",
        ),
        (TOPIC, "", "run.txt"),
    ],
    ids=itertools.count(),
)
def test_a_file_that_does_not_match_is_refused(tmp_path, task, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, *task)


def test_gold_labels_and_unknown_ones_get_a_warning(tmp_path):
    assert "exactly the gold" in read(tmp_path, columns("{0} {2} {1}\n"), *NER)[1][0]
    content = FORMS_OF_TAGS["conll"].replace("-LOC", "-GPE")
    assert "count as errors: `B-GPE`" in read(tmp_path, content, *NER)[1][0]


def test_the_tasks_columns_do_not_hide_a_column_after_the_gold(tmp_path):
    config = TaskConfig(kind="entities", train="a", test="b", columns={"text": 1, "label": 2})
    for row in ("{0} {1} {2}\n", "{0} {2} {1}\n"):
        assert read(tmp_path, columns(row), NER[0], config)[0] == [tags for *_, tags in TAGGED]


@pytest.mark.parametrize("form", [form for form in FORMS_OF_LABELS if form != "capitals"])
def test_the_score_command_reads_the_same_forms(tmp_path, form):
    (path := tmp_path / "run.txt").write_text(FORMS_OF_LABELS[form])
    scores = score_files(Path(SAMPLE / "topic/test.jsonl"), Path(path), TOPIC[0].kind)
    right = sum(gold == predicted for _, gold, predicted in LABELLED)
    assert scores["micro_f1"] == pytest.approx(100 * right / len(LABELLED)) != 100


def test_a_gold_column_that_has_been_corrected_since_is_not_taken_for_predictions(tmp_path):
    config = TaskConfig(kind="entities", train="a", test="b", columns={"text": 1, "label": 2})
    content = columns("{0} {1} {2}\n").replace(" O O\n", " B-PER O\n", 1)
    assert read(tmp_path, content, NER[0], config) == ([tags for *_, tags in TAGGED], [])


def test_a_column_that_is_not_used_causes_no_warning(tmp_path):
    config = TaskConfig(kind="entities", train="a", test="b", columns={"text": 1, "label": 2})
    content = columns("{0} {1} {2}\n").replace(" O O\n", " B-GPE O\n", 1)
    assert read(tmp_path, content, NER[0], config) == ([tags for *_, tags in TAGGED], [])


@pytest.mark.parametrize("content", ["0\n", "[[0]]", "head\n0\n"])
def test_heads_alone_are_refused_for_a_treebank(tmp_path, content):
    (gold := tmp_path / "gold.conllu").write_text("1\tNoa\tjoan\tVERB\t_\t_\t0\troot\t_\t_\n")
    (path := tmp_path / "run.txt").write_text(content)
    with pytest.raises(UserError, match=r"run\.txt"):
        score_files(Path(gold), Path(path), KINDS["treebank"])


BACKWARDS = [(number, *row) for number, row in enumerate(LABELLED)][::-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(lambda n, t, g, p: json.dumps({"idx": n, "label": p}), BACKWARDS), "row 46 comes"),
        (table(("prediction", "id"), [(p, n) for n, _, _, p in BACKWARDS]), "row 46 comes"),
        (table(("id", "pred"), [(n or 1, p) for n, _, _, p in BACKWARDS[::-1]]), "each once"),
        (table(("gold", "pred"), [row[2:] for row in BACKWARDS]), "`gold` is"),
        (lines(lambda n, t, g, p: json.dumps({"review": t, "pred": p}), BACKWARDS), "`review` is"),
        (lines(lambda n, t, g, p: json.dumps({"label": g, "pred": p}), BACKWARDS), "`label` is"),
        (table(("id", "pred", "notes"), [(n, p, "") for n, _, _, p in BACKWARDS]), "labels alone"),
    ],
    ids=itertools.count(),
)
def test_other_columns_show_that_labels_alone_are_out_of_order(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, *TOPIC)


@pytest.mark.parametrize(
    ("kind", "gold", "content"),
    [
        ("regression", [("1.0",), ("2.5",)], "gold,pred\n2.5,2\n1,1\n"),
        ("multilabel", [("a",), ("a", "b")], 'gold,pred\n"a,b",a\na,b\n'),
    ],
)
def test_a_gold_column_shows_the_order_however_it_is_written(tmp_path, kind, gold, content):
    examples = [Example((f"text {n}",), labels) for n, labels in enumerate(gold)]
    config = TaskConfig(kind=kind, train="a", test="b")
    with pytest.raises(UserError, match="`gold` is"):
        read(tmp_path, content, Task("t", kind, examples, examples, examples), config)


def test_ids_that_may_be_the_test_sets_own_only_get_a_warning(tmp_path):
    content = table(("id", "pred"), [(10 * n, p) for n, _, _, p in BACKWARDS])
    assert "row 460 comes after row 470" in read(tmp_path, content, *TOPIC)[1][0]


def test_a_label_that_could_be_a_header_is_a_label(tmp_path):
    examples = [Example((f"text {n}",), (label,)) for n, label in enumerate(["neg", "pos", "neg"])]
    config = TaskConfig(kind="classification", train="a", test="b")
    task = Task("t", "classification", examples, examples, examples)
    assert read(tmp_path, "pos\nneg\npos\n", task, config)[0] == [("pos",), ("neg",), ("pos",)]
