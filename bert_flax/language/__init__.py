"""The one place that knows how a language is written, from Unicode, CLDR and a sample of text."""

from bert_flax.language.profile import Language as Language
