"""The verdict, on made-up predictions whose right reading is plain."""

import random
import re

import pytest

from tasks.data.task import Task
from tasks.kinds import kind_named
from tasks.kinds.example import Example
from tasks.report import verdict as advice
from tasks.report.outcome import Outcome, Profile
from tasks.report.results import Cost, Run
from tasks.report.verdict import Evidence, verdict

KIND, ITEMS = kind_named("classification"), 100
PROFILES = {
    "bert": Profile("bert", True, Cost(bytes=9e6)),
    "flair": Profile("embeddings", True),
    "public": Profile("outside", True),
    "svm": Profile(cost=Cost(bytes=1e6)),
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
    return next(verdict(outcomes, pretraining())).text


def test_a_clear_win():
    assert said(outcome(svm=(60, 60), bert=(80, 85))) == (
        "Going by dev, use this run's own model, bert, for topic. On test, that choice leads by "
        "more than noise on topic (25.00 over svm). The likeliest gain is from more steps of "
        "pre-training for topic (the held-out loss was still falling)."
    )


def test_a_loss_on_any_task_comes_first():
    text = said(outcome("a", bert=(80, 80), svm=(60, 78)), outcome(bert=(50, 50), svm=(70, 70)))
    assert text.startswith(
        "This run's own model, bert, loses on topic; going by dev, use bert for a, and svm for "
        "topic. On test, that choice leads by what may be noise on a (2.00 over svm), and leads by "
        "more than noise on topic (20.00 over bert)."
    )
    assert "for a and bert on topic" in text and "more labels for topic" in text


def test_a_loss_on_test_is_owned_up_to_but_does_not_choose():
    text = said(outcome(bert=(80, 50), public=(79, 40), svm=(60, 75)))
    assert text.startswith("This run's own model, bert, loses on topic (on test only); going by")
    assert "use bert for topic" in text
    assert "trails by more than noise on topic (25.00 behind svm)" in text


def test_the_choice_never_depends_on_test():
    draw = random.Random(0)
    for _ in range(12):
        systems = draw.sample(["bert", "flair", "public", "svm"], draw.randint(1, 4))
        dev = dict(zip(systems, draw.sample(range(100), len(systems)), strict=True))
        text = said(outcome(**{s: (dev[s], draw.randrange(100)) for s in systems}))
        assert re.search(r"use (this run's own model, )?(\w+)", text)[2] == max(dev, key=dev.get)
        assert len(re.findall(r"\.( |$)", text)) == 3


@pytest.mark.parametrize(
    ("systems", "expected"),
    [
        ({"bert": (70, 70), "svm": (70, 70)}, "only ties on topic; going by dev, use svm"),
        ({"bert": (70, 70), "svm": (70, 70)}, "is level on topic (with bert)"),
        ({"bert": (70, 70)}, "has no rival on topic"),
        ({"flair": (50, 50), "svm": (70, 70)}, "own model, flair, loses on topic;"),
        ({"flair": (80, 80), "bert": (70, 70)}, "own model, bert, loses on topic;"),
        ({"bert": (70, 70), "svm": (60, 60), "vote": (75, 75)}, "Going by dev, use vote for"),
        ({"bert": (70, 70), "svm": (60, 60), "small": (75, 75)}, "Going by dev, use small for"),
        ({"public": (70, 70), "svm": (60, 60)}, "Going by dev, use public for topic."),
    ],
)
def test_ties_votes_and_whose_model_it_is(systems, expected):
    assert expected in said(outcome(**systems))


def test_one_seed_of_a_network_weakens_a_lead():
    assert "one seed cannot show" in said(outcome(seeds=1, bert=(80, 85), svm=(60, 60)))
    assert "one seed" not in said(outcome(seeds=1, bert=(80, 61), svm=(60, 60)))


@pytest.mark.parametrize("weight", [0, 0.5])
def test_a_linear_part_is_named_if_it_counts(weight):
    text = said(outcome(details={"bert": {"linear_weight": weight}}, bert=(80, 85), svm=(60, 60)))
    assert ("bert with its linear part" in text) == bool(weight)


FLAT = (8, 5, 4, 4, 4)


@pytest.mark.parametrize(
    ("system", "train", "state", "remedy"),
    [
        ("bert", 5000, pretraining(), advice.STEPS),
        ("vote", 5000, pretraining(), advice.STEPS),
        ("bert", 500, pretraining(), advice.LABELS),
        ("bert", 500, pretraining(0.2), advice.STEPS),
        ("bert", 5000, pretraining(60), advice.TEXT),
        ("bert", 5000, pretraining(10, (8, 5, 4, 4, 4.4)), advice.TEXT),
        ("bert", 5000, pretraining(2, FLAT), advice.LABELS),
        ("bert", 5000, pretraining(2, ()), advice.LABELS),
        ("svm", 5000, pretraining(), advice.LABELS),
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
    assert said().startswith("No task was evaluated") and advice.STEPS in said()
    assert not list(verdict([], Evidence(1000)))


def test_it_says_where_no_public_model_was_tried():
    tried = outcome("a", bert=(80, 80), public=(70, 70))
    untried = outcome("b", bert=(80, 80), svm=(70, 70))
    *_, note = verdict([tried, untried], pretraining())
    assert note.text.endswith("No public model was fitted to b, so one might do better there.")
    *_, note = verdict([tried], pretraining())
    assert "public" not in note.text
