"""A model card as the Hugging Face hub reads it."""

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import icu
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from bert_flax.interop.licenses import UNKNOWN


class CardScores(NamedTuple):
    text: str  # in Markdown
    model_index: list[dict[str, Any]]  # the same figures, for the metadata


NO_SCORES = CardScores("Not evaluated.", [])

_SEAL = "<!-- bert-flax makes this card again as the run changes, unless it is edited: {} -->\n"


def language_keys(code: str) -> dict[str, list[str]]:
    """The metadata for a language. The hub's `language` key has no script: `sr-latn` is `sr`."""
    language, *others = re.split("[-_]", code)
    tag = icu.Locale.createCanonical(code).toLanguageTag()
    return {"language": [language], **({"language_bcp47": [tag]} if others else {})}


def language_name(code: str) -> str:
    """The language's English name, or else its code."""
    return icu.Locale(code).getDisplayName(icu.Locale.getEnglish()) or code


def model_card(metadata: Mapping[str, Any], text: str, scores: CardScores, terms: str) -> str:
    """A whole README.md. `text` comes first, and `terms` follow the licence."""
    if scores.model_index:
        metadata = {**metadata, "model-index": scores.model_index}
    card = (
        f"---\n{_yaml(metadata)}---\n\n{text}\n## Scores\n\n{scores.text.strip()}\n\n"
        f"## Licence\n\n{_license_text(metadata['license'])}\n\n{terms.strip()}\n\n"
    ).encode(errors="replace")
    return _sealed(card).decode()


def is_unedited(card: bytes) -> bool:
    """Whether the card is exactly as `model_card` made it."""
    return card == _sealed(card.rpartition(b"<!--")[0])


def _sealed(card: bytes) -> bytes:
    return card + _SEAL.format(hashlib.sha256(card).hexdigest()[:16]).encode()


def _license_text(license: str) -> str:
    if license == UNKNOWN:
        return (
            "No licence has been chosen. To choose one, add a line such as "
            "`license: cc-by-4.0` to the run's config, and repeat the command that made this "
            "folder."
        )
    if license == "other":
        return "This model has a licence of its own, whose text belongs in a file named LICENSE."
    return f"This model's licence is `{license}`."


def _yaml(keys: Mapping[str, Any]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 10_000
    writer.dump(_quoted(keys), text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    """Quote strings such as `no` and `0_1`, which huggingface_hub's YAML 1.1 would misread."""
    if isinstance(value, Mapping):
        return {key: _quoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    if isinstance(value, str) and re.fullmatch(r"(?i)y|n|yes|no|on|off|[^a-z].*", value):
        return DoubleQuotedScalarString(value)
    return value
