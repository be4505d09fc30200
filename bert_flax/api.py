"""Trying a pre-trained model from Python. JAX starts only when this is called."""

import os


def fill_mask(
    model: str | os.PathLike[str], text: str, *, top: int = 5
) -> list[list[tuple[str, float]]]:
    """For each [MASK] in the text, the likeliest pieces and their probabilities.

    `model` is a transformers folder, such as a run's export/, or a hub name.
    """
    from bert_flax.interop.fill import likeliest_pieces
    from bert_flax.settings import folder_or_hub_name

    return likeliest_pieces(folder_or_hub_name(model), text, top)
