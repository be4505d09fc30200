"""The verdict, on made-up predictions whose right reading is plain."""

import random
import re

import pytest

from tasks.data.task import Task
from tasks.kinds import kind_named
from tasks.kinds.example import Example
from tasks.report import advice
from tasks.report.advice import Evidence
from tasks.report.outcome import Outcome, Profile
from tasks.report.parts import Table
from tasks.report.results import Cost, Run
from tasks.report.summary import summary
from tasks.report.verdict import verdict

KIND, ITEMS = kind_named("classification"), 100
FOR_OURS = f"{advice.STEPS} for the run's own model"
PROFILES = {
    "bert": Profile("bert", True, Cost(bytes=9e6)),
    "flair": Profile("embeddings", True),
    "public": Profile("outside", True),
    "svm": Profile(cost=Cost(bytes=1e6)),
    "majority": Profile(cost=Cost(bytes=1e2), is_trivial=True),
    "vote": Profile(members=("svm", "bert")),
    "small": Profile("outside", True, teachers=("bert",)),
}


def outcome(name="topic", train=5000, seeds=2, details=None, **systems):
    """Each system is given as its scores on dev and on test."""
    test = [Example((f"text {n}",), ("ab"[n % 2],)) for n in range(ITEMS)]
    runs = {}
    for system, (dev, right) in systems.items():
        predicted = [one.labels if n < right else ("c",) for n, one in enumerate(test)]
        row = {
            "dev": {"micro_f1": dev},
            "test": KIND.evaluate([one.labels for one in test], predicted),
            "details": (details or {}).get(system, {}),
        }
        runs[system] = [Run(row, predicted)] * seeds
    task = Task(name, KIND, test[:1] * train, [], test)
    return Outcome(name, task, runs, {s: PROFILES[s] for s in systems})


def pretraining(passes=2, losses=(8, 5, 4, 3.5, 3), **options):
    rows = [{"step": 100 * n, "length": 128, "mlm_loss": loss} for n, loss in enumerate(losses)]
    return Evidence(10**6, passes, rows, **options)


def said(*outcomes):
    return verdict(outcomes, pretraining())


def test_a_clear_win():
    table = said(outcome(svm=(60, 60), bert=(80, 85)))
    assert dict(zip(table.headers, *table.rows, strict=True)) == {
        "Task": "topic",
        "Use": "bert",
        "Test score": "85.00 micro F1",
        "Lead": "25.00 over svm",
        "More than noise": "yes",
        "MB": "9.00",
        "Words a second": "",
        "Would raise it": advice.STEPS,
    }


def test_each_task_has_a_row_and_a_loss_is_named():
    table = said(outcome("a", bert=(80, 80), svm=(60, 78)), outcome(bert=(50, 50), svm=(70, 70)))
    assert [row[:2] + row[3:5] for row in table.rows] == [
        ["a", "bert", "2.00 over svm", "no"],
        ["topic", "svm", "20.00 over bert", "yes"],
    ]
    assert table.notes[0] == "Alone, this run's own model, bert, loses on topic."


def test_a_loss_on_test_is_owned_up_to_but_does_not_choose():
    table = said(outcome(bert=(80, 50), public=(79, 40), svm=(60, 75)))
    assert table.rows[0][1:5] == ["bert", "50.00 micro F1", "25.00 behind svm", "yes"]
    assert table.notes[0].endswith("loses on topic (on test only).")


def test_the_choice_never_depends_on_test():
    draw = random.Random(0)
    for _ in range(12):
        systems = draw.sample(["bert", "flair", "public", "svm"], draw.randint(1, 4))
        dev = dict(zip(systems, draw.sample(range(100), len(systems)), strict=True))
        table = said(outcome(**{s: (dev[s], draw.randrange(100)) for s in systems}))
        assert table.rows[0][1] == max(dev, key=dev.get)


@pytest.mark.parametrize(
    ("systems", "use", "lead", "setback"),
    [
        ({"bert": (70, 70), "svm": (70, 70)}, "svm", "level with bert", "bert, only ties"),
        ({"bert": (70, 70)}, "bert", "no rival", None),
        ({"majority": (70, 70), "svm": (70, 70)}, "svm", "level with majority", None),
        ({"flair": (50, 50), "svm": (70, 70)}, "svm", "20.00 over flair", "flair, loses"),
        ({"flair": (80, 80), "bert": (70, 70)}, "flair", "10.00 over bert", "bert, loses"),
        ({"bert": (70, 70), "svm": (60, 60), "vote": (75, 75)}, "vote", "5.00 over bert", None),
        ({"bert": (70, 70), "svm": (60, 60), "small": (75, 75)}, "small", "5.00 over bert", None),
        ({"bert": (70, 70), "svm": (60, 60), "vote": (69, 70)}, "bert", "10.00 over svm", None),
        ({"bert": (70, 70), "svm": (60, 60), "vote": (69, 72)}, "bert", "2.00 behind vote", None),
        ({"public": (70, 70), "svm": (60, 60)}, "public", "10.00 over svm", None),
    ],
)
def test_ties_votes_and_whose_model_it_is(systems, use, lead, setback):
    table = said(outcome(**systems))
    assert (table.rows[0][1], table.rows[0][3]) == (use, lead)
    assert re.findall(r"Alone, this run's own model, (.*?) on ", table.notes[0]) == [
        setback
    ] * bool(setback)


def test_one_seed_of_a_network_weakens_a_lead():
    table = said(outcome(seeds=1, bert=(80, 85), svm=(60, 60)))
    assert table.rows[0][4] == "yes*" and "One seed" in table.notes[-2]
    assert said(outcome(seeds=1, vote=(90, 90), bert=(50, 50), svm=(60, 60))).rows[0][4] == "yes*"
    assert "seed" not in str(said(outcome(seeds=1, bert=(80, 61), svm=(60, 60))))


@pytest.mark.parametrize("weight", [0, 0.5])
def test_a_linear_part_is_named_if_it_counts(weight):
    table = said(outcome(details={"bert": {"linear_weight": weight}}, bert=(80, 85), svm=(60, 60)))
    assert table.rows[0][1] == ("bert with its linear part" if weight else "bert")


def test_a_winners_collapse_on_one_class_is_named():
    found = outcome(svm=(60, 60), seeds=1)
    found.runs["svm"][0].predicted[:] = [("a",)] * ITEMS
    assert "On topic, svm fails on b (F1 0.0, with 50 in test)." in said(found).notes


def test_the_task_with_few_labels_is_the_one_that_asks_for_more():
    few = outcome("few", train=181, bert=(80, 80), svm=(70, 70))
    many = outcome("many", train=1433, bert=(70, 70), svm=(80, 80))
    table = verdict([few, many], pretraining(0.2))
    assert [row[-1] for row in table.rows] == [advice.LABELS, FOR_OURS]


def test_the_summary_marks_no_best_mean_that_wins_no_task():
    tasks = [outcome("a", bert=(60, 60), svm=(70, 70)), outcome("b", bert=(60, 60), flair=(70, 70))]
    for task in tasks:
        task.runs["majority"] = outcome(majority=(10, 10)).runs["majority"]
        task.profiles["majority"] = PROFILES["majority"]
    table = next(part for part in summary(tasks) if isinstance(part, Table))
    assert table.headers[-1] == "Mean" and {column for _, column in table.marks} == {1, 2}


FLAT = (8, 5, 4, 4, 4)


@pytest.mark.parametrize(
    ("system", "train", "state", "remedy"),
    [
        ("bert", 5000, pretraining(), advice.STEPS),
        ("vote", 5000, pretraining(), advice.STEPS),
        ("bert", 500, pretraining(), advice.LABELS),
        ("bert", 500, pretraining(0.2), advice.LABELS),
        ("bert", 5000, pretraining(60), advice.TEXT),
        ("bert", 5000, pretraining(10, (8, 5, 4, 4, 4.4)), advice.TEXT),
        ("bert", 5000, pretraining(2, FLAT), advice.LABELS),
        ("bert", 5000, pretraining(2, ()), advice.LABELS),
        ("svm", 5000, pretraining(), FOR_OURS),
        ("small", 5000, pretraining(), advice.LABELS),
        ("flair", 5000, Evidence(10**6), advice.TEXT),
        ("public", 5000, pretraining(), advice.ADAPTING),
        ("public", 5000, pretraining(is_adapted=True), advice.LABELS),
    ],
)
def test_advice_follows_the_evidence(system, train, state, remedy):
    scores = dict.fromkeys(PROFILES, (70, 70)) | {"svm": (60, 60)}
    found = outcome(train=train, details={"public": {"pieces_per_word": 2.5}}, **scores)
    assert advice.advise(found, system, state).remedy == remedy


def test_losses_at_different_lengths_are_not_compared():
    longer = [{"step": 440, "length": 512, "mlm_loss": 2}]
    state = Evidence(None, 10, [*pretraining(losses=FLAT).held_out, *longer])
    assert "4.00 to 4.00 between steps 300 and 400" in advice.on_pretraining(state).evidence


def test_a_run_without_tasks_claims_nothing():
    assert said().text.startswith("No task was evaluated") and advice.STEPS in said().text
    assert verdict([], Evidence(1000)) is None


def test_it_says_where_no_public_model_was_tried():
    tried = outcome("a", bert=(80, 80), public=(70, 70))
    untried = outcome("b", bert=(80, 80), svm=(70, 70))
    caveat = "No public model was fitted to b, so one might do better there."
    assert caveat in said(tried, untried).notes
    assert "public model" not in str(said(tried).notes)
