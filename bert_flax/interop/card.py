"""A model card and its licence, as the Hugging Face hub reads them."""

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any

import icu
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from bert_flax.errors import suggestion

_SEAL = "<!-- bert-flax makes this card again as the run changes, unless it is edited: {} -->\n"
# Earlier releases patched a card between marks, and so did not seal it.
_PATCHED = re.compile(r"^(<!--|#) scores:.*?^(<!--|#) end of scores[^\n]*", re.S | re.M)
_FORMER_CARD_LINES = re.compile(
    r'language: "[\w-]+"|tags: \[\w+, bert-flax\]|  "\w+": .*|It has \d+ layers of .* [\d,]+\.'
    r'|pipeline\("fill-mask", model="(path/to/this/folder|\.)"\)\("\.\.\. \S+ \.\.\."\)'
    r"|The model repeats what its corpus says, errors and prejudice included\."
    r"|No licence has been chosen\. .* this folder\.|This model's licence is `\S+`\."
)


UNKNOWN = "unknown"
# https://huggingface.co/docs/hub/repositories-licenses
_IDENTIFIERS = """
afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m
bigscience-bloom-rail-1.0 bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear
bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0
cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0
cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4
lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++
osl-3.0 other pddl postgresql unknown unlicense wtfpl zlib
"""
LICENSES = tuple(_IDENTIFIERS.split())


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


def license_identifier(name: str) -> str:
    """The hub's identifier for a licence: `cc-by-sa-4.0` for `CC BY-SA 4.0`."""
    identifier = "-".join(name.lower().split())
    if identifier not in LICENSES:
        hint = suggestion(identifier[:40], LICENSES)
        raise ValueError(
            f"the Hugging Face hub has no licence `{name[:40]}` (for your own, say `other`). {hint}"
        )
    return identifier
