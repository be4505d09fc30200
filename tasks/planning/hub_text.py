"""A language's text on the Hugging Face hub, and how much of it a budget can use."""

import contextlib
import logging
from collections.abc import Sequence

from bert_flax import files, hub_files
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.hub_files import Address, folders
from tasks.data.catalogue import is_same_language
from tasks.planning.survey import Settings, Surveyed

log = logging.getLogger(__name__)

WEB = Address("HuggingFaceFW/fineweb-2", "main", "data")
WIKIPEDIA = Address("wikimedia/wikipedia", "main", "")
_DUMP = "20231101."
_FALSE_FRIENDS = ("als", "nrm")  # these Wikipedias are not in the language that has their code
WORDS_AN_HOUR = 20_000_000  # preparing so many takes about a tenth of the hour on two cores
FEWEST_WORDS = 2_000_000


def language_text(code: str) -> dict[str, Path]:
    """The language's folders, by the names of their sources."""
    subsets = [name for name in folders(WEB) if _is_of(name, code)]
    has_several_scripts = len(subsets) > 1
    tags = code.replace("_", "-").split("-")
    chosen = [name for name in subsets if name.partition("_")[2].lower() in tags]
    if has_several_scripts and not chosen:
        choices = (f"--language {tags[0]}-{name.partition('_')[2]}" for name in subsets)
        raise UserError(f"FineWeb-2 has `{code}` in several scripts. Give {' or '.join(choices)}.")
    is_script_named = any(len(tag) == 4 for tag in tags[1:])
    found = {}
    for name in chosen if is_script_named else subsets:
        found["web"] = Path(f"hf://datasets/{WEB.repository}/data/{name}/train")
    if not has_several_scripts and (chosen or not is_script_named):  # a Wikipedia names no script
        for name in folders(WIKIPEDIA):
            edition = name.removeprefix(_DUMP)
            if edition not in _FALSE_FRIENDS and edition.isalpha() and _is_of(edition, code):
                found["wikipedia"] = Path(f"hf://datasets/{WIKIPEDIA.repository}/{name}")
    if not found:
        raise UserError(
            f"Neither FineWeb-2 nor Wikipedia has text in `{code}`. If that stands for several "
            "languages, give the ISO 639-3 code of one. Otherwise name your own text, or a data "
            f"set as {hub_files.FORM}."
        )
    return found


def _is_of(subset: str, code: str) -> bool:
    language = subset.partition("_")[0]
    return len(language) <= 3 and subset.count("_") <= 1 and is_same_language(language, code)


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
