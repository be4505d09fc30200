"""What transformers calls each weight. Import and export both read these tables."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # a bundle reads `Family`, and must start quickly
    from bert_flax.model.config import ModelConfig

_BERT_EMBEDDINGS = {
    "embeddings/pieces": "embeddings.word_embeddings",
    "embeddings/positions": "embeddings.position_embeddings",
    "embeddings/segments": "embeddings.token_type_embeddings",
    "embeddings/norm": "embeddings.LayerNorm",
    "embeddings/projection": "embeddings_project",
}
_BERT_LAYER = {
    "query": "encoder.layer.{}.attention.self.query",
    "key": "encoder.layer.{}.attention.self.key",
    "value": "encoder.layer.{}.attention.self.value",
    "mix": "encoder.layer.{}.attention.output.dense",
    "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "expand": "encoder.layer.{}.intermediate.dense",
    "contract": "encoder.layer.{}.output.dense",
    "output_norm": "encoder.layer.{}.output.LayerNorm",
}
_DISTILBERT_ENDS = {
    ours: theirs for ours, theirs in _BERT_EMBEDDINGS.items() if ours != "embeddings/segments"
}
_DISTILBERT_LAYER = {
    "query": "transformer.layer.{}.attention.q_lin",
    "key": "transformer.layer.{}.attention.k_lin",
    "value": "transformer.layer.{}.attention.v_lin",
    "mix": "transformer.layer.{}.attention.out_lin",
    "attention_norm": "transformer.layer.{}.sa_layer_norm",
    "expand": "transformer.layer.{}.ffn.lin1",
    "contract": "transformer.layer.{}.ffn.lin2",
    "output_norm": "transformer.layer.{}.output_layer_norm",
}
_MODERN_ENDS = {
    "embeddings/pieces": "embeddings.tok_embeddings",
    "embeddings/norm": "embeddings.norm",
    "norm": "final_norm",
}
# Where several of ours have one name, theirs is all of them stacked, in this order.
_MODERN_LAYER = {
    "attention_norm": "layers.{}.attn_norm",
    "query": "layers.{}.attn.Wqkv",
    "key": "layers.{}.attn.Wqkv",
    "value": "layers.{}.attn.Wqkv",
    "mix": "layers.{}.attn.Wo",
    "feed_forward_norm": "layers.{}.mlp_norm",
    "expand": "layers.{}.mlp.Wi",
    "gate": "layers.{}.mlp.Wi",
    "contract": "layers.{}.mlp.Wo",
}
_ENCODERS = {
    **dict.fromkeys(("bert", "roberta", "electra"), (_BERT_EMBEDDINGS, _BERT_LAYER)),
    "distilbert": (_DISTILBERT_ENDS, _DISTILBERT_LAYER),
    "model": (_MODERN_ENDS, _MODERN_LAYER),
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
FAMILIES = {
    family.model_type: family
    for family in (
        BERT,
        Family("roberta", "Roberta", "roberta", segments=1),
        Family("xlm-roberta", "XLMRoberta", "roberta", segments=1),
        Family("camembert", "Camembert", "roberta", segments=1),
        Family("modernbert", "ModernBert", "model", segments=0),
        Family("distilbert", "DistilBert", "distilbert", segments=0, pooler_activation="relu"),
        Family("electra", "Electra", "electra", pooler_activation="gelu"),
    )
}


def weight_names(
    config: "ModelConfig", paths: Iterable[str], family: Family, pooled: bool = True
) -> dict[str, list[str]]:
    """The key in transformers of each of our weights that has one, and the weights that make it."""
    ends, layer = _ENCODERS[family.prefix]
    encoder = ends | {
        f"layer_{index}/{ours}": theirs.format(index)
        for index in range(config.layers)
        for ours, theirs in layer.items()
    }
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
    is_bare = key.startswith(
        ("embeddings", "encoder.", "transformer.", "pooler.", "layers.", "final_norm.")
    )
    return f"{family.prefix}.{key}" if is_bare else key
