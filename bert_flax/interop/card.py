"""A model card as the Hugging Face hub reads it."""

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any

import icu
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

_SEAL = "<!-- bert-flax makes this card again as the run changes, unless it is edited: {} -->\n"
# Earlier releases patched a card between marks, and so did not seal it.
_PATCHED = re.compile(r"^(<!--|#) scores:.*?^(<!--|#) end of scores[^\n]*", re.S | re.M)
_FORMER_CARD_LINES = re.compile(
    r'language: "[\w-]+"|tags: \[\w+, bert-flax\]|  "\w+": .*|It has \d+ layers of .* [\d,]+\.'
    r'|pipeline\("fill-mask", model="(path/to/this/folder|\.)"\)\("\.\.\. \S+ \.\.\."\)'
    r"|The model repeats what its corpus says, errors and prejudice included\."
    r"|No licence has been chosen\. .* this folder\.|This model's licence is `\S+`\."
)


def language_keys(code: str) -> dict[str, list[str]]:
    """The metadata for a language. The hub's `language` key has no script: `sr-latn` is `sr`."""
    language, *others = re.split("[-_]", code)
    tag = icu.Locale.createCanonical(code).toLanguageTag()
    return {"language": [language], **({"language_bcp47": [tag]} if others else {})}


def language_name(code: str) -> str:
    """The language's English name, or else its code."""
    return icu.Locale(code).getDisplayName(icu.Locale.getEnglish()) or code


def model_card(metadata: Mapping[str, Any], text: str) -> str:
    """A whole README.md, with a seal by which `is_unedited` knows it."""
    return _sealed(f"---\n{_yaml(metadata)}---\n\n{text}\n".encode(errors="replace")).decode()


def is_unedited(card: bytes, today: str) -> bool:
    """Whether the user has left the card as it was made. `today` is how it would be made now."""
    if card == _sealed(card.rpartition(b"<!--")[0]):
        return True
    rest, marks = _PATCHED.subn("", card.decode(errors="replace"))
    known = set(today.splitlines())
    for license in re.findall(r"<!-- license in the config: (\S+) -->", rest):
        known |= {f"license: {license}", f"<!-- license in the config: {license} -->"}
    lines = rest.splitlines()
    has_no_more = all(line in known or _FORMER_CARD_LINES.fullmatch(line) for line in lines)
    headings = {line for line in known if line.startswith("## ")} - {"## Use", "## Licence"}
    return bool(marks) and has_no_more and headings <= set(lines)


def _sealed(card: bytes) -> bytes:
    return card + _SEAL.format(hashlib.sha256(card).hexdigest()[:16]).encode()


def _yaml(keys: Mapping[str, Any]) -> str:
    writer = YAML()
    text = io.StringIO()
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
