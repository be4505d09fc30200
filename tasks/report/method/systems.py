"""A paragraph on each system."""

from collections.abc import Iterator, Sequence

from tasks.report.method.facts import Piece, Settings, Setup, in_common, listed, shown
from tasks.report.method.pretraining import named
from tasks.report.outcome import Outcome
from tasks.report.parts import counted, in_prose
from tasks.report.references import cite

_SCIKIT = "pedregosa-etal-2011-scikit"
_FASTTEXT, _FLAIR = "bojanowski-etal-2017-enriching", "akbik-etal-2018-contextual"
_CRF = "lafferty-etal-2001-conditional"
# What each type of system is, and the works for it.
_TYPES = {
    "majority": ("gives the commonest answer in training",),
    "tfidf": ("is a linear model on TF-IDF of lower-cased words", _SCIKIT),
    "svm": ("is a linear SVM on TF-IDF of words and of character n-grams from 2 to 5", _SCIKIT),
    "perceptron": (
        "is an averaged perceptron on words, affixes and shapes", "collins-2002-discriminative"
    ),
    "fasttext": ("is a BiLSTM on frozen fastText vectors", _FASTTEXT),
    "flair": ("is a BiLSTM on frozen Flair embeddings", _FLAIR),
    "stacked": ("is a BiLSTM on stacked, frozen embeddings",),
    "bpemb": (
        "is a BiLSTM on vectors of byte-pair pieces that are learnt from our corpus, after BPEmb",
        "heinzerling-strube-2018-bpemb",
    ),
    "predictions": ("is another tool, whose predictions are scored as ours are",),
}  # fmt: skip
_ON_TREES = {
    "majority": "gives each word its commonest tags, and attaches it to a neighbour",
    "perceptron": (
        "predicts tags, features and lemmas as edit scripts, and takes the best tree over its "
        "scores of single arcs"
    ),
}
_RECURRENT = ("fasttext", "flair", "stacked", "bpemb")
# Keys that the opening sentence covers, or that choose the defaults of others.
_COVERED = ("model", "pretrained", "teacher", "teacher_words", "crf", "linear", "recipe", "of")


def system(setup: Setup, outcomes: Sequence[Outcome]) -> Iterator[Piece]:
    done = [outcome for outcome in outcomes if outcome.name in setup.settings]
    common = in_common(setup.settings.values())
    yield f"The system {setup.title} "
    if setup.type == "bert":
        yield from _encoder(setup, common, done)
    elif members := done[0].profiles[setup.title].members:
        yield f"is a vote among all seeds of {in_prose(members)}."
    else:
        yield from _other(setup, common, done)
    if settings := _other_settings(common):
        yield f" Its settings are {settings}."
    for outcome in done:
        specific = {k: v for k, v in setup.settings[outcome.name].items() if k not in common}
        chosen = {k: " or ".join(map(shown, v)) for k, v in setup.chosen[outcome.name].items()}
        clauses = [f"it has {_other_settings(specific)}"] if _other_settings(specific) else []
        clauses += [f"dev chose {listed(chosen)}"] if chosen else []
        if clauses:
            yield f" On {outcome.title}, {'; '.join(clauses)}."
    if not done[0].profiles[setup.title].members:
        yield _seeds(setup, done)


def _encoder(setup: Setup, settings: Settings, done: Sequence[Outcome]) -> Iterator[Piece]:
    teacher = next(iter(done[0].profiles[setup.title].teachers), None)
    yield "fine-tunes " if settings["pretrained"] else "trains, from random weights, the shape of "
    if settings["layers"]:
        part = "new layers on the embeddings" if settings["hidden"] else "the lowest layers"
        yield f"{part} of {teacher}"
    else:
        yield from named(setup.model) if setup.model else ["our encoder"]
    yield from (" by AdamW", cite("loshchilov-hutter-2019-decoupled"))
    yield ", with linear warm-up and decay."
    if teacher and (words := settings["teacher_words"]) != 0:
        text = f"up to {counted(words, 'word')} of the corpus" if words else "the corpus"
        yield f" It also learns from the labels that {teacher} gives to {text}"
        yield from (cite("hinton-etal-2015-distilling"), ".")
    if settings["crf"] and (tagged := _tagged(done)):
        yield from (f" On {tagged} it ends in a CRF", cite(_CRF), ".")
    if parsed := [outcome.title for outcome in done if outcome.kind.has_trees]:
        yield f" On {in_prose(parsed)} it predicts tags, features, lemmas as edit scripts, "
        yield from ("and a tree by biaffine attention", cite("dozat-manning-2017-deep"), ".")
    if mixed := [one.title for one in done if "linear_weight" in setup.chosen[one.name]]:
        yield f" On {in_prose(mixed)}, the scores of a linear model (a perceptron for words, "
        yield "an SVM for texts) are mixed into the encoder's."


def _other(setup: Setup, settings: Settings, done: Sequence[Outcome]) -> Iterator[Piece]:
    what, *papers = _TYPES[setup.type]
    parts = {value for key, value in settings.items() if key.endswith(".type")}
    papers += [
        paper for part, paper in (("fasttext", _FASTTEXT), ("flair", _FLAIR)) if part in parts
    ]
    if _tagged(done) and any(value for key, value in settings.items() if key.endswith("pooled")):
        papers.append("akbik-etal-2019-pooled")
    yield what
    if papers:
        yield cite(*papers)
    if setup.model:
        yield f", from {setup.model.name}"
    if setup.type in _RECURRENT and (tagged := _tagged(done)):
        yield from (f". On {tagged} it ends in a CRF", cite(_CRF))
    if setup.type in _ON_TREES and (parsed := [one.title for one in done if one.kind.has_trees]):
        yield f". On {in_prose(parsed)} it {_ON_TREES[setup.type]}"
    yield "."


def _tagged(done: Sequence[Outcome]) -> str:
    """The titles of the tasks that tag words, in prose, or an empty string."""
    titles = [one.title for one in done if one.kind.labels_words and not one.kind.has_trees]
    return in_prose(titles) if titles else ""


def _other_settings(settings: Settings) -> str:
    """The settings in words, without those that the opening sentences cover."""
    found = {key: value for key, value in settings.items() if key not in _COVERED}
    if "best_epoch" in found and not found.pop("best_epoch"):
        found["the last epoch's weights"] = True
    elif "best_epoch" in settings:
        found["the weights of the best epoch on dev"] = True
    if found.get("optimizer") == "adamw":
        del found["optimizer"]
    return listed(found)


def _seeds(setup: Setup, done: Sequence[Outcome]) -> str:
    if setup.type == "predictions":
        counts = [f"{counted(len(one.runs[setup.title]), 'run')} on {one.title}" for one in done]
        return f" It has {in_prose(counts)}."
    first, *others = (row["seed"] for row in done[0].rows(setup.title))
    if not others:
        return f" It is fitted once, with seed {first}."
    return f" It is fitted with the {1 + len(others)} seeds from {first} to {others[-1]}."
