"""A model card as the Hugging Face hub reads it, and the parts of one that later runs update.

Marks in comments show where those parts are. The rest is the user's to edit, and stays.
"""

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

_SCORES_MARKS = (
    "<!-- scores: bert-flax rewrites what stands between these two marks -->\n"
    "<!-- end of scores -->\n"
)
_INDEX_MARKS = "# scores: bert-flax rewrites what stands between these two marks\n# end of scores\n"
_SCORES = re.compile(r"(<!-- scores:[^\n]*\n)(.*?)(<!-- end of scores -->)", re.S)
_INDEX = re.compile(r"^(# scores:[^\n]*\n)(.*?)(^# end of scores)", re.S | re.M)
_LICENSE = re.compile(r"""^license: *["']?([^\s"']+)["']?""", re.M)
_LICENSE_MARK = "<!-- license in the config: {} -->"
_FIRST_METADATA = re.compile(
    r'---\nlanguage: "[\w-]+"\nlibrary_name: transformers\npipeline_tag: fill-mask\n'
    r"tags: \[(\w+), bert-flax\]\n---\n"
)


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
    licence = _license_section(metadata["license"], terms)
    card = f"{_front_matter(metadata)}\n{text}\n## Scores\n\n{_SCORES_MARKS}\n{licence}"
    return with_scores(card, scores)


def awaits_scores(card: str) -> bool:
    has_no_text = any(marks[2].strip() == NO_SCORES.text for marks in _SCORES.finditer(card))
    return has_no_text or any(not marks[2] for marks in _INDEX.finditer(card))


def with_scores(card: str, scores: CardScores) -> str:
    index = _yaml({"model-index": scores.model_index}) if scores.model_index else ""
    card = _INDEX.sub(lambda marks: f"{marks[1]}{index}{marks[3]}", card, count=1)
    return _SCORES.sub(lambda marks: f"{marks[1]}\n{scores.text.strip()}\n\n{marks[3]}", card)


def license_in(card: str) -> str | None:
    return found[1] if (found := _LICENSE.search(card)) else None


def with_license(card: str, license: str) -> str:
    """The card with the config's new licence, unless the user has typed another into it."""
    mark = re.search(_LICENSE_MARK.format(r"(\S+)"), card)
    if not mark or mark[1] == license or license_in(card) not in (mark[1], license):
        return card
    card = _LICENSE.sub(f"license: {license}", card, count=1)
    card = card.replace(mark[0], _LICENSE_MARK.format(license))
    return card.replace(_license_text(mark[1]), _license_text(license))


def first_format_type(card: str) -> str | None:
    """The model type in a card whose metadata is as the first release wrote it, with no licence."""
    found = _FIRST_METADATA.match(card)
    return found[1] if found else None


def upgraded(card: str, metadata: Mapping[str, Any], terms: str) -> str:
    """A card of the first release, with today's metadata and a licence."""
    text = _FIRST_METADATA.sub("", card, count=1).replace('"path/to/this/folder"', '"."', 1)
    return f"{_front_matter(metadata)}{text}\n{_license_section(metadata['license'], terms)}"


def _front_matter(metadata: Mapping[str, Any]) -> str:
    return f"---\n{_yaml(metadata)}{_INDEX_MARKS}---\n"


def _license_section(license: str, terms: str) -> str:
    mark = _LICENSE_MARK.format(license)
    return f"## Licence\n\n{mark}\n\n{_license_text(license)}\n\n{terms.strip()}\n"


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
