"""The heads, and the head that each neural system uses for each kind of task."""

from tasks.heads.crf import Crf
from tasks.heads.head import Head
from tasks.heads.multilabel import Sigmoids
from tasks.heads.parser import Parser
from tasks.heads.regression import SquaredError
from tasks.heads.softmax import TextSoftmax, WordSoftmax
from tasks.heads.span_pair import SpanPairSoftmax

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
