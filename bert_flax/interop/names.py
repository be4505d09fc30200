"""What transformers calls each weight. Import and export both read these tables."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # a bundle reads `Family`, and must start quickly
    from bert_flax.model.config import ModelConfig

# The columns are BERT, DistilBERT and ModernBERT. RoBERTa and ELECTRA have BERT's names.
_COLUMNS = {"distilbert": 1, "model": 2}
_ENDS: dict[str, tuple[str | None, ...]] = {
    "embeddings/pieces": ("embeddings.word_embeddings",) * 2 + ("embeddings.tok_embeddings",),
    "embeddings/positions": ("embeddings.position_embeddings",) * 2 + (None,),
    "embeddings/segments": ("embeddings.token_type_embeddings", None, None),
    "embeddings/norm": ("embeddings.LayerNorm", "embeddings.LayerNorm", "embeddings.norm"),
    "embeddings/projection": ("embeddings_project", "embeddings_project", None),
    "norm": (None, None, "final_norm"),
}
_LAYERS = ("encoder.layer", "transformer.layer", "layers")
# Where several of ours have one name, theirs is all of them stacked, in this order.
_LAYER = {
    "query": ("attention.self.query", "attention.q_lin", "attn.Wqkv"),
    "key": ("attention.self.key", "attention.k_lin", "attn.Wqkv"),
    "value": ("attention.self.value", "attention.v_lin", "attn.Wqkv"),
    "mix": ("attention.output.dense", "attention.out_lin", "attn.Wo"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "attn_norm"),
    "feed_forward_norm": (None, None, "mlp_norm"),
    "expand": ("intermediate.dense", "ffn.lin1", "mlp.Wi"),
    "gate": (None, None, "mlp.Wi"),
    "contract": ("output.dense", "ffn.lin2", "mlp.Wo"),
    "output_norm": ("output.LayerNorm", "output_layer_norm", None),
}
_HEADS = {
    "bert": {
        "pooler/dense": "bert.pooler.dense",
        "mlm": "cls.predictions",
        "mlm/dense": "cls.predictions.transform.dense",
        "mlm/norm": "cls.predictions.transform.LayerNorm",
        "nsp": "cls.seq_relationship",
    },
    "roberta": {
        "pooler/dense": "classifier.dense",  # it comes with the classifier, and is not pre-trained
        "mlm": "lm_head",
        "mlm/dense": "lm_head.dense",
        "mlm/norm": "lm_head.layer_norm",
    },
    "distilbert": {
        "pooler/dense": "pre_classifier",
        "mlm": "vocab_projector",
        "mlm/dense": "vocab_transform",
        "mlm/norm": "vocab_layer_norm",
    },
    "electra": {  # only a generator has a head for masked words
        "pooler/dense": "classifier.dense",
        "mlm": "generator_lm_head",
        "mlm/dense": "generator_predictions.dense",
        "mlm/norm": "generator_predictions.LayerNorm",
    },
    "model": {"mlm": "decoder", "mlm/dense": "head.dense", "mlm/norm": "head.norm"},
}


@dataclasses.dataclass(frozen=True)
class Family:
    """A model type of transformers.

    A RoBERTa is a BERT that has one kind of segment, parts a pair with two separators, and numbers
    its positions from the padding id + 1.
    """

    model_type: str
    class_name: str
    prefix: str  # of the encoder's weights
    segments: int = 2  # how many kinds it has embeddings for
    pooler_activation: str = "tanh"

    @property
    def is_roberta(self) -> bool:
        return self.prefix == "roberta"

    def first_position(self, pad: int) -> int:
        return pad + 1 if self.is_roberta else 0


BERT = Family("bert", "Bert", "bert")
_FAMILIES = (
    BERT,
    Family("roberta", "Roberta", "roberta", segments=1),
    Family("xlm-roberta", "XLMRoberta", "roberta", segments=1),
    Family("camembert", "Camembert", "roberta", segments=1),
    Family("modernbert", "ModernBert", "model", segments=0),
    Family("distilbert", "DistilBert", "distilbert", segments=0, pooler_activation="relu"),
    Family("electra", "Electra", "electra", pooler_activation="gelu"),
)
FAMILIES = {family.model_type: family for family in _FAMILIES}


def weight_names(
    config: "ModelConfig", paths: Iterable[str], family: Family, pooled: bool = True
) -> dict[str, list[str]]:
    """The key in transformers of each of our weights that has one, and the weights that make it."""
    column = _COLUMNS.get(family.prefix, 0)
    encoder = {ours: row[column] for ours, row in _ENDS.items() if row[column]}
    for index, (ours, row) in itertools.product(range(config.layers), _LAYER.items()):
        if row[column]:
            encoder[f"layer_{index}/{ours}"] = f"{_LAYERS[column]}.{index}.{row[column]}"
    modules = {f"encoder/{ours}": f"{family.prefix}.{theirs}" for ours, theirs in encoder.items()}
    modules |= _HEADS[family.prefix]
    is_nested = pooled and modules.get("pooler/dense") == "classifier.dense"
    modules["classifier"] = "classifier.out_proj" if is_nested else "classifier"

    names: dict[str, list[str]] = {}
    present = set(paths)
    for ours, theirs in modules.items():
        for leaf in ("", "/kernel", "/scale", "/bias"):
            if ours + leaf in present:
                key = f"{theirs}.{'bias' if leaf == '/bias' else 'weight'}"
                names.setdefault(key, []).append(ours + leaf)
    return names


def reorient(ours: str, weight: np.ndarray) -> np.ndarray:
    """A weight in the other library's layout. Flax's kernels are PyTorch's, transposed."""
    return np.ascontiguousarray(weight.T if ours.endswith("kernel") else weight, np.float32)


def canonical(key: str, family: Family) -> str:
    """A stored key as transformers has it today, from older or headless models."""
    key = key.replace("LayerNorm.gamma", "LayerNorm.weight")
    key = key.replace("LayerNorm.beta", "LayerNorm.bias")
    bare = ("embeddings", "encoder.", "transformer.", "pooler.", "layers.", "final_norm.")
    return f"{family.prefix}.{key}" if key.startswith(bare) else key
