"""A language's text on the Hugging Face hub, and how much of it a budget can use."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from bert_flax import files, hub_files
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.hub_files import Address, folders
from tasks.data.catalogue import is_same_code, is_same_language, is_variety
from tasks.planning.survey import Settings, Surveyed

WEB = Address("HuggingFaceFW/fineweb-2", "main", "data")
WIKIPEDIA = Address("wikimedia/wikipedia", "main", "")
_DUMP = "20231101."
_SUBSET = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_EDITIONS = {"als": "gsw", "no": "nb", "nrm": "nrf", "simple": "und"}  # whose code is not ISO's
WORDS_AN_HOUR = 20_000_000  # preparing so many takes about a tenth of the hour on two cores
FEWEST_WORDS = 2_000_000


def language_text(code: str) -> dict[str, Path]:
    """The language's folders, by the names of their sources."""
    subsets = _of_language(
        {name: name[:3] for name in folders(WEB) if _SUBSET.fullmatch(name)}, code
    )
    scripts = [tag for tag in re.split("[-_]", code)[1:] if len(tag) == 4]
    chosen = [name for name in subsets if not scripts or name[4:].lower() in scripts]
    if len(chosen) > 1:
        choices = " or ".join(f"--language {name.replace('_', '-')}" for name in chosen)
        raise UserError(f"FineWeb-2 has `{code}` in several scripts or varieties. Give {choices}.")
    found = {}
    if chosen:
        found["web"] = Path(f"hf://datasets/{WEB.repository}/data/{chosen[0]}/train")
    if chosen == subsets:  # a Wikipedia does not say which script it is in
        codes = {name: name.removeprefix(_DUMP) for name in folders(WIKIPEDIA)}
        editions = {name: _EDITIONS.get(own, own) for name, own in codes.items() if own.isalpha()}
        for name in _of_language(editions, chosen[0][:3] if chosen else code, varieties=False)[:1]:
            found["wikipedia"] = Path(f"hf://datasets/{WIKIPEDIA.repository}/{name}")
    if not found:
        raise UserError(
            f"Neither FineWeb-2 nor Wikipedia has text in `{code}`. Name your own text, or a data "
            f"set as {hub_files.FORM}."
        )
    return found


def _of_language(codes: Mapping[str, str], code: str, varieties: bool = True) -> list[str]:
    """The names with this very code, or else with one that stands for it, or for a variety."""
    tests = [is_same_code, is_same_language, *([is_variety] if varieties else [])]
    matches = ([name for name, own in codes.items() if test(own, code)] for test in tests)
    return next(filter(None, matches), [])


def offered_sources(code: str, sources: Sequence[Surveyed], hours: float) -> list[Settings]:
    """The hub's text, to list beside the user's own. Without the hub, there is none."""
    found: dict[str, Path] = {}
    with contextlib.suppress(UserError):
        found = language_text(code)
    paths = {source.settings["path"] for source in sources}
    names = {source.settings["name"] for source in sources}
    words = max(FEWEST_WORDS, _rounded(hours * WORDS_AN_HOUR / 2))
    return [
        {"name": f"hub-{name}" if name in names else name, "path": str(path), "words": words}
        for name, path in found.items()
        if str(path) not in paths
    ]


def bounded(sources: Sequence[Surveyed], words: float) -> list[Surveyed]:
    """With at most so many words from the hub. A small source leaves its share to the others."""
    on_hub = [source for source in sources if hub_files.is_on_hub(source.settings["path"])]
    left = max(FEWEST_WORDS, words)
    cut = {}
    for done, source in enumerate(sorted(on_hub, key=lambda source: source.text.words)):
        share = _rounded(left / (len(on_hub) - done))
        left -= min(share, source.text.words)
        if share < source.text.words:
            settings = source.settings | {"words": share}
            cut[settings["name"]] = source._replace(settings=settings, text=source.text.cut(share))
    return [cut.get(source.settings["name"], source) for source in sources]


def download_bytes(whole: Sequence[Surveyed], taken: Sequence[Surveyed]) -> float:
    total = 0.0
    for source, part in zip(whole, taken, strict=True):
        if hub_files.is_on_hub(source.settings["path"]):
            size = sum(map(files.size, Source(**source.settings).files()))
            total += size * part.text.words / source.text.words
    return total


def _rounded(words: float) -> int:
    return int(float(f"{words:.2g}"))
