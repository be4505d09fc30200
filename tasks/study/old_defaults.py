"""The values that earlier releases used for the settings that their records lack.

Formats 1 and 2 left out every default, and no record has a setting that was added after it. To add
a setting, add a row with the value that keeps the earlier behaviour. A setting with no row was
None. No row ever changes.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bert_flax.files import Path


class Section(NamedTuple):
    """What a row may depend on. Keys are relative to the section."""

    values: Mapping[str, Any]  # those recorded, and those of the rows above
    inputs: tuple[str, ...]  # the keys that named files
    kind: str | None  # of a fit's task
    folder: Path


# A value may be a function of the `Section`.
Rows = Mapping[str, Any | Callable[[Section], Any]]

_WORD_KINDS = ("tagging", "entities", "treebank")


def _dev_cut(task: Section) -> str:
    always_in_blocks = (
        task.values.get("folds")
        or "train.1" in task.inputs
        or task.values.get("benchmark") not in (None, "eiec")
        or task.values["kind"] in ("treebank", "span_pair")
    )
    if always_in_blocks:
        return "blocks"
    about = task.folder / "task.json"
    # The note says that the test labels were hidden, so that dev was cut although it was given.
    if "dev" in task.inputs and about.exists() and b'"note"' not in about.read_bytes():
        return "blocks"
    return "scattered"


def _pretraining_recipe(bert: Section) -> str:
    """The recipe's name was not recorded, but these two values mark all but the paper's."""
    if bert.values["optimizer.bias_correction"] and bert.values["optimizer.beta2"] == 0.98:
        return "adapt" if bert.values.get("init.model") else "fast"
    return "paper"


def _feed_forward(model: Mapping[str, Any]) -> int:
    hidden = model["model.hidden"]
    return max(32, hidden // 12 * 32) if model["model.type"] == "modernbert" else 4 * hidden


def _from_scratch(value: Any) -> Callable[[Section], Any]:
    """A row for the model's shape, which a warm start takes from its source instead."""

    def row(bert: Section) -> Any:
        if bert.values.get("init.model"):
            return None
        return value(bert.values) if callable(value) else value

    return row


def _by_kind(words: Any, texts: Any) -> Callable[[Section], Any]:
    return lambda fit: words if fit.kind in _WORD_KINDS else texts


def _is_the_papers(fit: Section) -> bool:
    return fit.values["recipe"] == "paper" and fit.kind != "treebank"


def _as_in_the_paper(words: Any, texts: Any, otherwise: Any) -> Callable[[Section], Any]:
    return lambda fit: _by_kind(words, texts)(fit) if _is_the_papers(fit) else otherwise


def _encoder_rate(fit: Section) -> list[float]:
    if fit.values["recipe"] == "fast":
        return [5e-4]
    return _as_in_the_paper([5e-5], [2e-5], [5e-5])(fit)


def _encoder_epochs(fit: Section) -> int | None:
    follows_data = fit.values.get("steps") or fit.values.get("teacher")
    return 3 if _is_the_papers(fit) and not follows_data else None


def _epoch_rule(fit: Section) -> list[int] | None:
    if fit.values.get("epochs"):
        return None
    if fit.values.get("teacher"):
        return [4000, 2, 25]
    if fit.kind == "treebank":
        return [10_000, 6, 60] if fit.values["recipe"] == "fast" else [2700, 3, 30]
    return {"paper": [0, 3, 25], "fast": [2000, 4, 25], "adapt": [600, 3, 8]}[fit.values["recipe"]]


_FILTERS = (
    "mojibake", "unicode", "control", "markup", "junk", "language", "holes", "boilerplate",
    "duplicates", "near_duplicates",
)  # fmt: skip

# By section, where * is any name or number.
SECTIONS: dict[str, Rows] = {
    "corpus": {
        "held_out": 0.01,
        **{f"clean.{name}": True for name in _FILTERS},
        "sentences.abbreviations": [],
        "remove_overlap": [],
        "task_text": [],
    },
    "corpus.sources.*": {
        "documents": "blank-line",
        "unwrap": False,
        "field": "text",
        "split": "train",
        "skip_malformed": False,
    },
    "vocab": {"size": 50_000, "character_coverage": 0.9995, "lossless": False},
    "bert": {
        "model.type": _from_scratch("bert"),
        "model.layers": _from_scratch(12),
        "model.hidden": _from_scratch(768),
        "model.heads": _from_scratch(12),
        "model.feed_forward": _from_scratch(_feed_forward),
        "model.positions": _from_scratch(512),
        "model.activation": _from_scratch("gelu_new"),
        "model.dropout": _from_scratch(0.1),
        "model.attention_dropout": lambda bert: bert.values.get("model.dropout"),
        "model.norm_epsilon": _from_scratch(1e-12),
        "model.rotary_base": _from_scratch(10_000),
        "embeddings": "random",
        "examples": _from_scratch(
            lambda bert: "packed" if bert["model.type"] == "modernbert" else "pairs"
        ),
        "batch_size": 256,
        "masking.rate": 0.15,
        "masking.whole_words": True,
        "optimizer.type": "adam",
        "optimizer.learning_rate": 1e-4,
        "optimizer.warmup_steps": 10_000,
        "optimizer.beta1": 0.9,
        "optimizer.beta2": 0.999,
        "optimizer.epsilon": 1e-6,
        "optimizer.weight_decay": 0.01,
        "optimizer.clip_norm": 1.0,
        "optimizer.bias_correction": False,
        "recipe": _pretraining_recipe,
    },
    "bert.init": {
        "vocabulary": "new",
        "new_pieces": "split",
        "embedding_steps": 0,
        "embedding_learning_rate": 1e-3,
    },
    "bert.model.local_attention": {"window": 128, "global_every": 3, "rotary_base": 10_000},
    "fasttext": {
        "method": "cbow",
        "position_weights": lambda fasttext: fasttext.values["method"] == "cbow",
        "dim": 300,
        "epochs": 5,
        "learning_rate": 0.05,
        "window": 5,
        "negatives": 5,
        "min_count": 5,
        "min_ngram": 3,
        "max_ngram": 6,
        "buckets": 2_000_000,
        "subsampling": 1e-4,
    },
    "flair": {
        "hidden": 2048,
        "layers": 1,
        "embedding": 100,
        "dropout": 0.1,
        "length": 250,
        "batch_size": 100,
        "epochs": 5,
        "learning_rate": 20,
        "patience": 10,
        "character_coverage": 0.99999,
    },
    "tasks.*": {
        "dev_cut": _dev_cut,
        "labels": [],
        "keep_copies": lambda task: not task.values.get("benchmark"),
    },
    "systems.*.parts.*": {"pooled": lambda part: part.values["type"] == "flair" or None},
}

_RECURRENT: Rows = {
    "hidden": _by_kind(256, 128),
    "epochs": _by_kind(150, 50),
    "batch_size": _by_kind(32, 64),
    "optimizer": "sgd",
    "learning_rate": lambda fit: [0.003 if fit.values["optimizer"] == "adam" else 0.1],
    "patience": 3,
    "length": 512,
    "pooling": "ends",
    "standardise": False,
    "truncate": True,
}

# By a system's type.
SYSTEMS: dict[str, Rows] = {
    "bert": {
        "pretrained": True,
        "recipe": "paper",
        "epochs": _encoder_epochs,
        "epoch_rule": _epoch_rule,
        "learning_rate": _encoder_rate,
        "batch_size": _as_in_the_paper(8, 16, 16),
        "warmup": _as_in_the_paper(0.0, 0.1, 0.1),
        "length": 128,
        "truncate": True,
        "masking": 0,
        "layer_decay": 1,
        "best_epoch": False,
        "crf": False,
        "linear": False,
        "vocab_size": 30_000,
    },
    "fasttext": _RECURRENT,
    "flair": {**_RECURRENT, "pooled": True},
    "stacked": _RECURRENT,
    "bpemb": {**_RECURRENT, "pieces": 10_000, "dim": 100},
    "tfidf": {"strengths": [1, 3, 10, 30, 100]},
    "svm": {"strengths": [0.03, 0.1, 0.3, 1, 3], "stems": False},
    "perceptron": {"epochs": 15, "clusters": False},
}
