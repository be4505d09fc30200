import json

import pydantic
import pytest

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.task import Task, TaskConfig
from tasks.kinds import KINDS, kind_named
from tasks.labels.example import Example


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no kind of task `entity`.*entities"):
        kind_named("entity")
    with pytest.raises(pydantic.ValidationError, match="'classification', 'tagging'"):
        TaskConfig(kind="ranking", train="a", test="b")
    (tmp_path / "task.json").write_text(json.dumps({"version": 1, "kind": "ranking"}))
    with pytest.raises(UserError, match="no kind of task `ranking`"):
        Task.open(Path(tmp_path))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kind_stores_its_examples_and_gives_the_gold_full_marks(tmp_path, kind):
    labels = ("B-X", "O", "B-Y") if kind.has_classes else ("0.1", "-2.0", "3e-07")
    examples = [Example((f"word{n}",), (label,)) for n, label in enumerate(labels)]
    task = Task(tmp_path.name, kind, examples, examples, examples)
    task.save(Path(tmp_path))
    assert Task.open(Path(tmp_path)) == task
    gold = [example.labels for example in examples]
    scores = kind.evaluate(gold, gold)
    assert [scores[m] for m in kind.metrics] == pytest.approx([100] * len(kind.metrics))
    assert kind.vote([gold[0]] * 2) == gold[0]
    assert kind.has_collapsed(gold, [gold[0]] * 3) and not kind.has_collapsed(gold, gold)
