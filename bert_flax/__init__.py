"""From raw text to a pre-trained BERT: corpus, vocabulary, data, model, training, export."""

import os

from bert_flax.errors import UserError

__all__ = ["UserError", "fill_mask"]


def fill_mask(
    model: str | os.PathLike[str], text: str, *, top: int = 5
) -> list[list[tuple[str, float]]]:
    """For each [MASK] in the text, the likeliest pieces and their probabilities.

    `model` is a transformers folder, such as a run's export/, or a hub name.
    """
    from bert_flax.interop.weights import likeliest_pieces  # JAX starts only now
    from bert_flax.settings import folder_or_hub_name

    return likeliest_pieces(folder_or_hub_name(model), text, top)
