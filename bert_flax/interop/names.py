"""What transformers calls each weight and setting. Import and export both read these tables."""

import numpy as np

from bert_flax.model.config import ModelConfig

SETTINGS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "positions": "max_position_embeddings",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "norm_epsilon": "layer_norm_eps",
}

_TABLES = {
    "encoder/embeddings/pieces": "bert.embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "bert.embeddings.position_embeddings.weight",
    "encoder/embeddings/segments": "bert.embeddings.token_type_embeddings.weight",
    "mlm/bias": "cls.predictions.bias",
}
_MODULES = {
    "encoder/embeddings/norm": "bert.embeddings.LayerNorm",
    "pooler/dense": "bert.pooler.dense",
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "nsp": "cls.seq_relationship",
    "classifier": "classifier",
}
_LAYER_MODULES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


def weight_names(config: ModelConfig) -> dict[str, str]:
    """Our path of every weight that a BERT may have, and its key in transformers."""
    modules = _MODULES | {
        f"encoder/layer_{index}/{ours}": f"bert.encoder.layer.{index}.{theirs}"
        for index in range(config.layers)
        for ours, theirs in _LAYER_MODULES.items()
    }
    names = dict(_TABLES)
    for ours, theirs in modules.items():
        names[f"{ours}/{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        names[f"{ours}/bias"] = f"{theirs}.bias"
    return names


def reorient(ours: str, weight: np.ndarray) -> np.ndarray:
    """Flax and PyTorch store a kernel as each other's transpose, so this goes both ways."""
    return np.ascontiguousarray(weight.T if ours.endswith("kernel") else weight, np.float32)


def canonical(key: str) -> str:
    """A stored key as `BertForPreTraining` has it today, from older or headless models."""
    key = key.replace("LayerNorm.gamma", "LayerNorm.weight")
    key = key.replace("LayerNorm.beta", "LayerNorm.bias")
    return f"bert.{key}" if key.startswith(("embeddings.", "encoder.", "pooler.")) else key
