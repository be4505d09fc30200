"""Choosing the public encoder: which ones cover a language, and how well each knows a text."""

import functools
import logging
import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from bert_flax.errors import UserError
from bert_flax.interop.hub import download_size
from bert_flax.interop.weights import Pretrained, load_pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import PRESETS
from tasks.data.catalogue import is_same_language
from tasks.planning.workload import Encoder, Workload

log = logging.getLogger(__name__)

# A model knows a language if its relative loss is below this. docs/your-language.md has that loss
# for several languages.
KNOWS_BELOW = 0.6
MOST_UNKNOWN = 0.03  # with a larger share of unknown pieces, its vocabulary does not cover the text
MOST_FETCHED = 2
# The sample on which a model is measured.
_ROWS = 24
_ROWS_AT_ONCE = 8
_LENGTH = 64
_MASK_EVERY = 7


class Familiarity(NamedTuple):
    # The model's loss on masked pieces, divided by the loss of guessing them from their frequency
    # in the sample. The division corrects for small pieces, which are easy in any language. It is
    # 0 for a model with no head for masked pieces, which is taken on trust.
    relative_loss: float
    unknown: float  # the share of the sample's pieces that are [UNK]

    @property
    def knows(self) -> bool:
        return self.relative_loss < KNOWS_BELOW

    @property
    def can_spell(self) -> bool:
        return self.unknown <= MOST_UNKNOWN


class Public(NamedTuple):
    name: str
    licence: str = ""
    larger: str | None = None
    languages: str = ""
    familiarity: Familiarity | None = None  # once it is measured

    def lists(self, code: str) -> bool:
        return any(is_same_language(listed, code) for listed in self.languages.split())


def public_model() -> str:
    """The name of the model that the `adapt` recipe continues."""
    return PRESETS["adapt"]["init"]["model"]


@functools.cache
def known_encoders() -> dict[str, Public]:
    table = tomllib.loads(resources.files(__package__).joinpath("encoders.toml").read_text("utf-8"))
    return {name: Public(name, **entry) for name, entry in table.items()}


def candidates(code: str, named: str | None) -> list[Public]:
    """In the order in which they are tried. The recipe's own model is the last resort."""
    known = known_encoders()
    listing = [name for name, public in known.items() if public.lists(code)]
    broad = [name for name, public in known.items() if not public.languages]
    names = [named] if named else dict.fromkeys([*listing, *broad, public_model()])
    return [known.get(name, Public(name)) for name in names]


def measured(
    choices: Sequence[Public], code: str, work: Workload
) -> tuple[list[Public], list[UserError]]:
    """Those that could be loaded, the best first, and why others could not. `work` gets them."""
    loaded: list[Public] = []
    errors = []
    fetched = 0
    for public in choices:
        is_known = any(_rank(other)[0] == 0 for other in loaded)
        if len(loaded) == MOST_FETCHED or (is_known and not public.lists(code)):
            break
        try:
            size = download_size(public.name)
            if size and fetched == MOST_FETCHED:
                continue
            log.info(
                "loading %s%s", public.name, f", a download of {size / 1e9:.1f} GB" * bool(size)
            )
            fetched += bool(size)
            loaded.append(_measured(public, work))
        except UserError as error:
            errors.append(error)
    return sorted(loaded, key=_rank), errors


def _rank(public: Public) -> tuple[int, float]:
    assert public.familiarity
    loss = public.familiarity.relative_loss
    return (not public.familiarity.knows) + 2 * (not public.familiarity.can_spell), loss or 1


def _measured(public: Public, work: Workload) -> Public:
    model = load_pretrained(public.name)
    work.outside[public.name] = Encoder(model.config, model.tokenizer, model.vocab_size)
    familiarity = measure_familiarity(model, work.text.sentences)
    if public.larger and familiarity.knows and work.tasks:
        try:
            # Its weights are left for the run to download.
            work.outside_model(public.larger, model.tokenizer)
        except UserError as error:
            log.warning("The config leaves out %s. %s", public.larger, error)
    return public._replace(familiarity=familiarity)


def measure_familiarity(model: Pretrained, sentences: Sequence[str]) -> Familiarity:
    special = model.tokenizer.special
    length = min(_LENGTH, model.config.positions)
    pieces = np.array([piece for ids in model.tokenizer.encode(sentences) for piece in ids], int)
    unknown = float(np.mean(pieces == special.unk))
    if "mlm" in model.fresh:
        return Familiarity(0, unknown)
    # Stretches of text from all over the sample.
    starts = np.linspace(0, len(pieces), _ROWS, endpoint=False, dtype=int)
    rows = pieces.take(starts[:, None] + np.arange(length), mode="wrap")
    rows[:, 0] = special.cls
    rows[:, -1] = special.sep
    positions = np.arange(_MASK_EVERY // 2, length - 1, _MASK_EVERY)
    targets = rows[:, positions]
    rows[:, positions] = special.mask
    network = PreTraining(model.config, Compute(), model.vocab_size)

    @jax.jit
    def losses(params: Params, ids: Array, targets: Array) -> Array:
        masks = np.tile(positions, (len(ids), 1))
        logits, _ = network.apply({"params": params}, ids, 0 * ids, ids >= 0, masks)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    params = jax.device_put(model.params)
    parts = np.arange(_ROWS).reshape(-1, _ROWS_AT_ONCE)
    masked = np.concatenate([losses(params, rows[part], targets[part]) for part in parts])

    # Witten-Bell smoothing, with the piece itself left out of its count.
    counts = np.bincount(pieces)
    distinct = np.count_nonzero(counts)
    shares = (counts[targets] - 1 + distinct / model.vocab_size) / (len(pieces) - 1 + distinct)
    is_spelt = targets != special.unk
    relative = masked[is_spelt].sum() / -np.log(shares[is_spelt]).sum() if is_spelt.any() else 1
    return Familiarity(float(relative), unknown)
