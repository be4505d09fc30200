"""Anyone's model without its weights, and so without JAX: its shape and its tokenizer."""

import contextlib
import dataclasses
import json
import os
import pathlib
from typing import Any

import pydantic
import tokenizers

from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder, vocabulary_files
from bert_flax.interop.names import FAMILIES, Family
from bert_flax.model.config import LocalAttentionConfig, ModelConfig, ProjectedConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer

# The key in config.json of each of our settings, for BERT, DistilBERT and ModernBERT.
_COLUMNS = {"distilbert": 1, "modernbert": 2}
_KEYS = {
    "layers": ("num_hidden_layers", "n_layers", "num_hidden_layers"),
    "hidden": ("hidden_size", "dim", "hidden_size"),
    "heads": ("num_attention_heads", "n_heads", "num_attention_heads"),
    "feed_forward": ("intermediate_size", "hidden_dim", "intermediate_size"),
    "positions": ("max_position_embeddings",) * 3,
    "activation": ("hidden_act", "activation", "hidden_activation"),
    "dropout": ("hidden_dropout_prob", "dropout", "mlp_dropout"),
    "attention_dropout": ("attention_probs_dropout_prob", "attention_dropout", "attention_dropout"),
    "norm_epsilon": ("layer_norm_eps", "", "norm_eps"),
    "rotary_base": ("", "", "global_rope_theta"),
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


_ROLES = tuple(vars(SpecialIds()))
# Settings for which transformers leaves tokenizer.json as it is.
_INERT = {
    "model_max_length",
    "model_input_names",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
}
_FREE_TO_CHANGE = ("dropout", "attention_dropout")
_FREE_TO_LOWER = ("positions", "layers")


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
        if (every := theirs["global_attn_every_n_layers"]) != 1:
            base = theirs["local_rope_theta"] or theirs["global_rope_theta"]
            window = theirs["local_attention"]
            ours["local_attention"] = {"window": window, "global_every": every, "rotary_base": base}
    ours |= {field: theirs[key] for field, key in _keys(kind).items() if key in theirs}
    if kind == "electra":
        _supported(name, theirs, "hidden_act", ["gelu"])  # its heads have no other
        if ours["embedding_size"] == ours["hidden"]:
            del ours["embedding_size"]
    try:
        config = (ProjectedConfig if "embedding_size" in ours else ModelConfig).model_validate(ours)
    except pydantic.ValidationError as error:
        field, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        key = _keys(kind).get(field, field)
        raise UserError(f"{name}: config.json: {key} is not supported ({problem}).") from None

    first = family.first_position(theirs.get("pad_token_id", 1))
    numbered = sorted((int(number), label) for number, label in theirs.get("id2label", {}).items())
    labels = [label for _, label in numbered]
    config = config.model_copy(update={"positions": config.positions - first})
    classes = theirs.get("architectures") or ()
    labels_texts = any(class_name.endswith("SequenceClassification") for class_name in classes)
    return Shape(config, family, theirs["vocab_size"], first, labels, labels_texts)


def their_settings(config: ModelConfig, family: Family) -> dict[str, Any]:
    """The config under the key names of transformers 4, which version 5 reads too."""
    ours = config.model_dump()
    ours |= {"feed_forward": config.inner, "attention_dropout": config.attention_rate}
    ours["embedding_size"] = config.embedding_width
    theirs = {key: ours[field] for field, key in _keys(_kind(family)).items()}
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


def _keys(kind: str) -> dict[str, str]:
    column = _COLUMNS.get(kind, 0)
    keys = {field: row[column] for field, row in _KEYS.items() if row[column]}
    return keys | ({"embedding_size": "embedding_size"} if kind == "electra" else {})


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


def read_tokenizer(name: str, folder: pathlib.Path) -> Tokenizer:
    """A model's tokenizer. It must have all the special tokens that a BERT needs."""
    special, definition = _load_export(folder) or _load(name, folder)
    if absent := [role for role, index in special.items() if index is None]:
        raise UserError(f"{name}: the tokenizer has no {absent[0]}_token.")
    if (folder / "config.json").exists():
        rows = read_shape(name, folder).vocab_size
        definition = _without_spare_pieces(definition, rows, list(special.values()))
    return Tokenizer(definition, SpecialIds(**special))


def _without_spare_pieces(definition: str, rows: int, needed: list[int]) -> str:
    """Drop the added special pieces that have no embedding, such as CamemBERT's `<unk>NOTUSED`.

    No text is ever encoded as one of them.
    """
    parsed = json.loads(definition)
    added = parsed["added_tokens"]
    kept = [p for p in added if p["id"] < rows or p["id"] in needed or not p["special"]]
    if kept == added:
        return definition
    return json.dumps(parsed | {"added_tokens": kept}, ensure_ascii=False)


def segment(name: str, texts: list[str]) -> list[list[str]]:
    """The pieces of each text, by any model's tokenizer or by a run's vocab/ folder."""
    with model_folder(name, weights=False) as folder:
        if (folder / "config.json").exists() or not (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer((_load_export(folder) or _load(name, folder))[1])
        else:
            tokenizer = Tokenizer.open(Path(folder))
    return [tokenizer.pieces(ids) for ids in tokenizer.encode(texts)]


def _load_export(folder: pathlib.Path) -> tuple[dict[str, Any], str] | None:
    """Read one of our own exports without transformers, which is slow to import. Else None."""
    with contextlib.suppress(Exception):  # transformers then says what is wrong
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        pieces = {role: settings.pop(f"{role}_token") for role in _ROLES}
        if settings.pop("tokenizer_class") == "PreTrainedTokenizerFast" and set(settings) <= _INERT:
            backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            added = {piece.content: n for n, piece in backend.get_added_tokens_decoder().items()}
            return {role: added[piece] for role, piece in pieces.items()}, backend.to_str()
    return None


def _load(name: str, folder: pathlib.Path) -> tuple[dict[str, Any], str]:
    if not vocabulary_files(Path(folder)):
        raise UserError(
            f"{name} has no tokenizer: no tokenizer.json, vocab.txt or SentencePiece .model."
        )
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it warns of what does not concern us
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        special = {role: getattr(loaded, f"{role}_token_id") for role in _ROLES}
        return special, loaded.backend_tokenizer.to_str()
    except Exception as error:  # the Rust library raises a bare Exception
        raise UserError(f"{name}: the tokenizer cannot be loaded: {first_line(error)}") from None


def source_of(init: InitConfig) -> str:
    """The model to start from. A run's folder stands for its export."""
    is_run = is_folder(init.model) and (Path(init.model) / "inputs.json").exists()
    return f"{init.model}/export" if is_run else str(init.pinned_model)


def source_tokenizer(name: str) -> Tokenizer:
    with model_folder(name, weights=False) as folder:
        return read_tokenizer(name, folder)


def with_shape_of(name: str, config: BertConfig) -> BertConfig:
    """The config with that model's shape. A key of `bert.model` that contradicts it is refused."""
    with model_folder(name, weights=False) as folder:
        theirs = read_shape(name, folder).config
    if theirs.embedding_width != theirs.hidden:
        raise UserError(
            f"bert.init: the embeddings of {name} are {theirs.embedding_width} wide and its layers "
            f"{theirs.hidden}, so it cannot become a BERT. Fine-tune it as it is, under `systems`."
        )
    given = {key: getattr(config.model, key) for key in sorted(config.model.model_fields_set)}
    for key, value in given.items():
        pretrained = getattr(theirs, key)
        is_free = key in _FREE_TO_CHANGE or (key in _FREE_TO_LOWER and value < pretrained)
        if value != pretrained and not is_free:
            raise UserError(
                f"bert.model.{key} is {value}, but that of {name} is {pretrained}. A warm "
                "start keeps its model's shape: remove the key, or all of them with `model: null`."
            )
    if "dropout" in given:
        given.setdefault("attention_dropout", None)  # so that it follows, as it does elsewhere
    try:
        return BertConfig(**dict(config) | {"model": ModelConfig(**dict(theirs) | given)})
    except pydantic.ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["ctx"]["error"]
        raise UserError(f"bert.{'.'.join(map(str, place))}: {problem}, as {name} has it.") from None
