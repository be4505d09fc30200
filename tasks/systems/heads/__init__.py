"""The heads, and the head that each neural system uses for each kind of task."""

from tasks.systems.heads.head import (
    Crf,
    Head,
    Sigmoids,
    SpanPairSoftmax,
    SquaredError,
    TextSoftmax,
    WordSoftmax,
)
from tasks.systems.heads.parser import Parser

Heads = dict[str, type[Head]]  # by the name of the kind

ENCODER_HEADS: Heads = {
    "classification": TextSoftmax,
    "tagging": WordSoftmax,
    "entities": WordSoftmax,
    "multilabel": Sigmoids,
    "regression": SquaredError,
    "stance": TextSoftmax,
    "span_pair": SpanPairSoftmax,
    "treebank": Parser,
}
CRF_HEADS: Heads = {"tagging": Crf, "entities": Crf}
RECURRENT_HEADS: Heads = {"classification": TextSoftmax, "stance": TextSoftmax, **CRF_HEADS}
