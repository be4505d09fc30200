import json

import numpy as np
import pytest
import scipy.stats
from toy import command

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS
from tasks.report.statistics import compare

KIND = KINDS["regression"]


def read(folder, name, content, **columns):
    (folder / name).write_text(content)
    return read_examples(Path(folder / name), KIND, Columns(**columns))


def table(cells):
    return "text\tscore\n" + "".join(f"t{n}\t{cell}\n" for n, cell in enumerate(cells.split("|")))


def labels(values):
    return [(repr(float(value)),) for value in values]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("3|+2.50|.5|4.|−1|1e-3|-0|٣٫٥", [3, 2.5, 0.5, 4, -1, 0.001, 0, 3.5]),
        ("3,5|1,234|-0,25|4|1.234,5|1 200,5", [3.5, 1.234, -0.25, 4, 1234.5, 1200.5]),
        ("0,125|1,250", [0.125, 1.25]),
        ("1.234|2.500", [1.234, 2.5]),
        ("1,234.5|1,000,000|1'200", [1234.5, 1e6, 1200]),
    ],
)
def test_numbers_are_read_as_they_are_typed(tmp_path, cells, expected):
    assert [found for _, found in read(tmp_path, "a.tsv", table(cells))] == labels(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1|1,234", ":3: `1,234` could be 1.234 or 1234"),
        ("3,5|1.234", ":3: `1.234` could be"),
        ("3,5|3.5", ":3: this file has both decimal points and decimal commas"),
        ("1||2", ":3: this row has no label"),
        *(
            (f"1|{cell}", ":3: .* not a number")
            for cell in ("NaN", "inf", "1e999", "1_0", ".", "e5")
        ),
        ("good|bad", "kind: classification"),
    ],
)
def test_what_is_not_clearly_a_number_is_refused(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.tsv", table(cells))


def test_a_row_of_totals_gets_a_warning(tmp_path, caplog):
    read(tmp_path, "a.tsv", table("1.5|2|4|7.5"))
    assert "Remove any total" in caplog.text


def test_pairs_annotation_tools_and_files_without_a_header(tmp_path):
    content = '{"sentence1": "a", "sentence2": "b", "score": 3.8}'
    assert read(tmp_path, "a.jsonl", content) == [(("a", "b"), ("3.8",))]
    with pytest.raises(UserError, match="no label"):
        read(tmp_path, "a.jsonl", content + "\n" + content.replace("3.8", "NaN"))
    result = [{"type": "rating", "from_name": "stars", "value": {"rating": 4}}]
    content = json.dumps([{"data": {"text": "a"}, "annotations": [{"id": 1, "result": result}]}])
    assert read(tmp_path, "a.json", content) == [(("a",), ("4.0",))]
    content = 'id,annotation_id,annotator,text,rating\n1,1,1,a,"[{""rating"":4}]"\n'
    assert read(tmp_path, "a.csv", content) == [(("a",), ("4.0",))]
    content = "4.5\ta\n" + "1\tb\n" * 20
    assert read(tmp_path, "a.tsv", content, text=2, label=1)[0] == (("a",), ("4.5",))


def task_of(folder, train, test):
    for split, content in (("train", train), ("dev", train), ("test", test)):
        (folder / f"{split}.tsv").write_text(content)
    paths = {split: folder / f"{split}.tsv" for split in ("train", "dev", "test")}
    return Task.read("t", TaskConfig(kind="regression", keep_copies=True, **paths))


@pytest.mark.parametrize("test", ["id\ttext\n1\ta\n2\tb\n", *map(table, ["-1|-1", "0|0", "|"])])
def test_dev_stands_in_for_a_hidden_test_set(tmp_path, test):
    task = task_of(tmp_path, table("0|1|2|3|4|5"), test)
    assert task.note and len(task.test) == 6 and task.labels == []


def test_minus_one_is_a_placeholder_only_far_below_the_training_values(tmp_path):
    assert len(task_of(tmp_path, table("0|5"), table("1|-1|2|?")).test) == 2
    assert len(task_of(tmp_path, table("-0.9|0.9"), table("1|-1|0|-100")).test) == 3
    with pytest.raises(UserError, match="no header"):
        task_of(tmp_path, table("0|5"), "text\tgrade\na\t1.5\nb\t2.5\n")


@pytest.mark.parametrize("offset", [0, 1e9])
def test_scores_are_scipys_with_and_without_weights(offset):
    random = np.random.default_rng(0)
    x = offset + random.integers(6, size=50)
    y = (x + random.normal(size=50)).round(1)
    theirs = {"pearson": scipy.stats.pearsonr(x, y), "spearman": scipy.stats.spearmanr(x, y)}
    theirs = {metric: 100 * result.statistic for metric, result in theirs.items()}
    assert KIND.evaluate(labels(x), labels(y)) == pytest.approx(theirs | {"count": 50})
    weights = random.integers(4, size=(3, 50))
    theirs = [100 * scipy.stats.pearsonr(x.repeat(w), y.repeat(w)).statistic for w in weights]
    ours = KIND.score(KIND.statistics(labels(x), labels(y)), weights)
    assert ours["pearson"] == pytest.approx(theirs)
    assert KIND.evaluate(labels(x), labels([0.1] * 50)) == {
        "pearson": 0,
        "spearman": 0,
        "count": 50,
    }


def test_the_interval_is_scipys_below_zero_too():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    answers = {"good": x + noise / 3, "bad": noise - x}
    systems = {name: KIND.statistics(labels(x), labels(y))[None] for name, y in answers.items()}
    estimates, (comparison,) = compare(KIND, systems)
    theirs = scipy.stats.bootstrap(
        (x, answers["bad"]),
        lambda a, b, axis: 100 * scipy.stats.pearsonr(a, b, axis=axis).statistic,
        paired=True,
        method="percentile",
        rng=0,
    )
    assert estimates["bad"][1:] == pytest.approx(theirs.confidence_interval, abs=0.4)
    assert comparison.difference.low > 100 and comparison.p < 0.001


def test_the_vote_is_the_mean():
    assert KIND.vote(labels([1, 2, 6])) == ("3.0",)


def test_the_baselines_learn_how_alike_two_texts_are(tmp_path):
    random = np.random.default_rng(0)
    for split, size in (("train", 150), ("test", 40)):
        rows = ["sentence1,sentence2,score"]
        for shared in random.integers(6, size=size):
            words = [f"w{number}" for number in random.permutation(40)[:10]]
            rows.append(f"{' '.join(words[:5])},{' '.join(words[5 - shared :][:5])},{shared}")
        (tmp_path / f"{split}.csv").write_text("\n".join(rows))
    (config := tmp_path / "a.yaml").write_text(
        "language: en\noutput: run\nseeds: 1\n"
        "tasks: {t: {kind: regression, train: train.csv, test: test.csv}}\n"
        "systems: {tfidf: {type: tfidf}, svm: {type: svm}, majority: {type: majority}}\n"
    )
    assert (outcome := command("run", config)).status == 0, outcome.err
    runs = json.loads((tmp_path / "run" / "results.json").read_text())["runs"]
    scores = {run["system"]: run["test"] for run in runs}
    assert scores["majority"]["pearson"] == 0
    assert min(scores["tfidf"]["pearson"], scores["svm"]["spearman"]) > 90
    assert "95% interval of pearson" in (tmp_path / "run" / "report.md").read_text()
    predicted = command("predict", config, "svm", "t", "--file", tmp_path / "test.csv").out
    (tmp_path / "out.jsonl").write_text(predicted)
    files = tmp_path / "test.csv", tmp_path / "out.jsonl"
    again = json.loads(command("score", *files, "--kind", "regression", "--json").out)
    assert again == pytest.approx(scores["svm"])
