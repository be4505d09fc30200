"""The model that `bert.init` names: where it is, its tokenizer and its shape."""

import pydantic

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder
from bert_flax.interop.shape import read_shape
from bert_flax.interop.tokenizers import read_tokenizer
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.tokenizer import Tokenizer

_FREE_TO_CHANGE = ("dropout", "attention_dropout")
_FREE_TO_LOWER = ("positions", "layers")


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
        if not (
            key in _FREE_TO_CHANGE
            or value == pretrained
            or (key in _FREE_TO_LOWER and value < pretrained)
        ):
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
