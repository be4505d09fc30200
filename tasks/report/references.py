"""The works that the method section cites. Those for benchmarks are in the catalogue."""

import functools
import json
import re
import unicodedata
from importlib import resources

from tasks.data.catalogue import bibtex, parse_bibtex
from tasks.report.latex import ACCENTS, as_printed, breakable
from tasks.report.parts import Method, Reference

# A citation stands between two of these in a text. No user's text has one, once it is `visible`.
_CITATION = "\0"
# Patterns for whole hub names. Someone else's model may be called anything, so owners count.
_MODELS = {
    r"(google-bert/)?bert-(base|large)-[a-z-]+": "devlin-etal-2019-bert",
    r"(facebookai/)?xlm-roberta-(base|large)": "conneau-etal-2020-unsupervised",
    r"(facebookai/)?roberta-(base|large)": "liu-etal-2019-roberta",
    r"(distilbert/)?distilbert-base-[a-z-]+": "sanh-etal-2019-distilbert",
    r"answerdotai/modernbert-(base|large)": "warner-etal-2024-modernbert",
    r"davlan/afro-xlmr-(mini|small|base|large)": "alabi-etal-2022-adapting",
    r"ixa-ehu/berteus-base-cased": "agerri-etal-2020-give",
    r"orai-nlp/elhberteu": "urbizu-etal-2022-basqueglue",
}
_UNKNOWN_MODEL = """\
@misc{%(key)s,
  author = {{%(owner)s}},
  title = {{%(name)s}},
  howpublished = {Model at %(address)s},
  year = {n.d.},
}"""
_MARKS = {command: mark for mark, command in ACCENTS.items()}


def method_paragraph(text: str) -> Method:
    """The text on one line, with the citations that `cite` has put in it set apart."""
    pieces: list[str | tuple[Reference, ...]] = []
    for number, piece in enumerate(text.strip().split(_CITATION)):
        if number % 2:
            pieces.append(tuple(Reference(*work) for work in json.loads(piece)))
        else:
            pieces.append(re.sub(r"\s+", " ", piece.rstrip()))
    return Method(pieces)


def cite(*keys: str, label: str | None = None) -> str:
    """A citation, to put in a text. Each work's label is its authors and year, unless given."""
    entries = {key: _entries().get(key) or bibtex(key) for key in keys}
    labels = {key: _label(entry) if label is None else label for key, entry in entries.items()}
    return _citation([Reference(key, labels[key], entry) for key, entry in entries.items()])


def with_citations(text: str) -> str:
    """A system's own words, whose citations are written as `[@key; @key]`."""
    return re.sub(r"\[@(.+?)\]", lambda match: cite(*match[1].split("; @")), text)


def cite_model(name: str) -> str:
    """The citation for a model on the hub: its paper if we know it, or else its address."""
    for pattern, key in _MODELS.items():
        if re.fullmatch(pattern, name.lower()):
            return cite(key)
    address = f"https://huggingface.co/{name}"
    texts = {"owner": name.partition("/")[0], "name": name, "address": address}
    key = "hub-" + re.sub(r"[^a-z0-9./-]", "-", as_printed(name).lower())
    fields = {field: breakable(as_printed(text), 150) for field, text in texts.items()}
    return _citation([Reference(key, address, _UNKNOWN_MODEL % {"key": key, **fields})])


def _citation(works: list[Reference]) -> str:
    return f"{_CITATION}{json.dumps(works)}{_CITATION}"


def _label(entry: str) -> str:
    fields = dict(re.findall(r"(?m)^\s*(\w+) = \{(.*)\},?$", entry))
    authors = fields.get("author", fields["title"]).split(" and ")
    first, *others = (_plain(author.partition(",")[0]) for author in authors)
    if others:
        first += f" and {others[0]}" if len(others) == 1 and others != ["others"] else " et al."
    return f"{first}, {fields['year']}"


def _plain(latex: str) -> str:
    def accented(match: re.Match[str]) -> str:
        return match[2] + _MARKS.get(match[1], "")

    text = re.sub(r"\\(.)[ {]?\\?(\w)", accented, latex)
    return unicodedata.normalize("NFC", re.sub("[{}]", "", text))


@functools.cache
def _entries() -> dict[str, str]:
    return parse_bibtex(resources.files(__package__).joinpath("references.bib").read_text("utf-8"))
