"""How large a vocabulary a text can fill."""

from bert_flax.language import Language
from bert_flax.vocab.train import lossless_sizes


def vocabulary_limits(sample: list[list[str]], total_words: int, code: str) -> tuple[int, int]:
    """The smallest and largest vocabulary, the latter with a margin for text that is filtered."""
    sentences = [sentence for document in sample for sentence in document]
    language = Language.of(code, "\n".join(sentences))
    words = str.split if language.is_spaced else language.word_spans
    growth = max(1, total_words / sum(len(words(sentence)) for sentence in sentences)) ** 0.4
    fewest, most = lossless_sizes(set(sentences), language)
    return fewest, fewest + int(0.6 * (growth * most - fewest))
