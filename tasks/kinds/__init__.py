"""The kinds of task: a file for each, and the table of them."""

from bert_flax.errors import UserError, suggestion
from tasks.kinds.classification import Classification, SpanPair, Stance
from tasks.kinds.kind import Kind
from tasks.kinds.kind import Problem as Problem
from tasks.kinds.multilabel import Multilabel
from tasks.kinds.regression import Regression
from tasks.kinds.tagging import Entities, Tagging
from tasks.kinds.treebank import Treebank

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        Classification(),
        Tagging(),
        Entities(),
        Multilabel(),
        Regression(),
        Treebank(),
        SpanPair(),
        Stance(),
    )
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise UserError(f"There is no kind of task `{name[:40]}`. {suggestion(name, KINDS)}")
    return KINDS[name]
