"""Reading anyone's tokenizer."""

import contextlib
import json
import os
import pathlib
from typing import Any

import tokenizers

from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder, vocabulary_files
from bert_flax.interop.shape import read_shape
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer

_ROLES = tuple(vars(SpecialIds()))
# Settings for which transformers leaves tokenizer.json as it is.
_INERT = {
    "model_max_length",
    "model_input_names",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
}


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
    kept = [
        piece
        for piece in added
        if piece["id"] < rows or piece["id"] in needed or not piece["special"]
    ]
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
            added = {one.content: n for n, one in backend.get_added_tokens_decoder().items()}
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
