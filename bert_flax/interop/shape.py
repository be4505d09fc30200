"""A model's shape, to and from the config.json of transformers."""

import dataclasses
import json
import pathlib
from typing import Any

import pydantic

from bert_flax.errors import UserError
from bert_flax.interop.names import FAMILIES, Family
from bert_flax.model.config import LocalAttentionConfig, ModelConfig, ProjectedConfig

_COMMON = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "positions": "max_position_embeddings",
}
_BERT = _COMMON | {
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "norm_epsilon": "layer_norm_eps",
}
_KEYS = {
    "bert": _BERT,
    "electra": _BERT | {"embedding_size": "embedding_size"},
    "distilbert": {
        "layers": "n_layers",
        "hidden": "dim",
        "heads": "n_heads",
        "feed_forward": "hidden_dim",
        "positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    "modernbert": _COMMON
    | {
        "activation": "hidden_activation",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "norm_epsilon": "norm_eps",
        "rotary_base": "global_rope_theta",
    },
}
# The only values that we can run. The first is what transformers assumes if config.json is silent.
_SUPPORTED: dict[str, list[Any]] = {
    "model_type": list(FAMILIES),
    "position_embedding_type": ["absolute"],
    "is_decoder": [False],
    "tie_word_embeddings": [True],
    **{f"{part}_bias": [False] for part in ("norm", "attention", "mlp", "classifier")},
}
_ASSUMED: dict[str, dict[str, Any]] = {
    "bert": {"hidden_act": "gelu", "intermediate_size": 3072, "vocab_size": 30522},
    "electra": {
        "vocab_size": 30522,
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
        "hidden_act": "gelu",
    },
    "distilbert": {"activation": "gelu", "n_layers": 6, "hidden_dim": 3072, "vocab_size": 30522},
    "modernbert": {
        "vocab_size": 50368,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "mlp_dropout": 0,
        "attention_dropout": 0,
        "norm_eps": 1e-5,
        "global_rope_theta": 160_000,
        "local_rope_theta": 10_000,
        "local_attention": 128,
        "global_attn_every_n_layers": 3,
    },
}


@dataclasses.dataclass(frozen=True)
class Shape:
    config: ModelConfig
    family: Family
    vocab_size: int
    first_position: int  # the rows of the position table before it are never read
    labels: list[str]
    labels_texts: bool  # whether it is a classifier of whole texts


def read_shape(name: str, folder: pathlib.Path) -> Shape:
    try:
        given = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{name} is not a transformers model: config.json: {error}") from None
    family = FAMILIES[_supported(name, given, "model_type", list(FAMILIES))]
    kind = _kind(family)
    if kind == "modernbert":
        given.pop("position_embedding_type", None)  # published ones have it, and nothing reads it
    for key, values in _SUPPORTED.items():
        _supported(name, given, key, values)

    theirs = _ASSUMED[kind] | given
    ours: dict[str, Any] = {"type": kind if kind == "modernbert" else "bert"}
    if kind == "modernbert":
        _supported(name, theirs, "classifier_activation", [theirs["hidden_activation"]])
        _check_rope_scaling(name, theirs)
        theirs |= _as_in_version_4(name, theirs)
        ours |= _local_attention(theirs)
    ours |= {field: theirs[key] for field, key in _KEYS[kind].items() if key in theirs}
    if kind == "electra":
        _supported(name, theirs, "hidden_act", ["gelu"])  # its heads have no other
        if ours["embedding_size"] == ours["hidden"]:
            del ours["embedding_size"]
    try:
        config = (ProjectedConfig if "embedding_size" in ours else ModelConfig).model_validate(ours)
    except pydantic.ValidationError as error:
        field, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        key = _KEYS[kind].get(field, field)
        raise UserError(f"{name}: config.json: {key} is not supported ({problem}).") from None

    first = family.first_position(theirs.get("pad_token_id", 1))
    numbered = sorted((int(number), label) for number, label in theirs.get("id2label", {}).items())
    return Shape(
        config.model_copy(update={"positions": config.positions - first}),
        family,
        theirs["vocab_size"],
        first,
        [label for _, label in numbered],
        any(
            architecture.endswith("SequenceClassification")
            for architecture in theirs.get("architectures") or ()
        ),
    )


def their_settings(config: ModelConfig, family: Family) -> dict[str, Any]:
    """The config under the key names of transformers 4, which version 5 reads too."""
    ours = config.model_dump()
    ours |= {"feed_forward": config.inner, "attention_dropout": config.attention_rate}
    ours["embedding_size"] = config.embedding_width
    theirs = {key: ours[field] for field, key in _KEYS[_kind(family)].items()}
    if not config.is_rotary:
        return theirs
    local = config.local_attention or LocalAttentionConfig(global_every=1)
    return theirs | {
        "global_attn_every_n_layers": local.global_every,
        "local_attention": local.window,
        "local_rope_theta": local.rotary_base,
        "embedding_dropout": config.dropout,
        "classifier_dropout": config.dropout,
        "classifier_activation": config.activation,
        "classifier_pooling": "mean",
    }


def _kind(family: Family) -> str:
    """The model type whose keys its config.json has."""
    return "bert" if family.is_roberta else family.model_type


def _check_rope_scaling(name: str, theirs: dict[str, Any]) -> None:
    """Refuse scaled rotary positions, under either key and for any kind of layer."""
    for key in ("rope_scaling", "rope_parameters"):
        given = theirs.get(key) or {}
        for rotary in (given, *(value for value in given.values() if isinstance(value, dict))):
            if (scaling := rotary.get("rope_type", rotary.get("type", "default"))) != "default":
                raise UserError(
                    f"{name} has {key} of type `{scaling}`; only unscaled positions are supported."
                )


def _supported(name: str, theirs: dict[str, Any], key: str, values: list[Any]) -> Any:
    if (value := theirs.get(key, values[0])) not in values:
        supported = " or ".join(f"`{allowed}`" for allowed in values)
        raise UserError(f"{name} has {key} `{value}`; only {supported} is supported.")
    return value


def _as_in_version_4(name: str, theirs: dict[str, Any]) -> dict[str, Any]:
    """Transformers 5's `layer_types` and `rope_parameters`, under the keys of version 4."""
    older = {}
    for kind, key in (("full", "global_rope_theta"), ("sliding", "local_rope_theta")):
        if rotary := (theirs.get("rope_parameters") or {}).get(f"{kind}_attention"):
            older[key] = rotary["rope_theta"]
    if kinds := theirs.get("layer_types"):
        every = [*kinds, "full_attention"].index("full_attention", 1)
        regular = [f"{'sliding' if n % every else 'full'}_attention" for n in range(len(kinds))]
        _supported(name, theirs, "layer_types", [regular])
        older["global_attn_every_n_layers"] = every
    return older


def _local_attention(theirs: dict[str, Any]) -> dict[str, Any]:
    if (every := theirs["global_attn_every_n_layers"]) == 1:
        return {}
    base = theirs["local_rope_theta"] or theirs["global_rope_theta"]
    local = {"window": theirs["local_attention"], "global_every": every, "rotary_base": base}
    return {"local_attention": local}
