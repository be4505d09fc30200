"""The method of a paper, written from what a run has recorded."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_flax.interop.card import language_name
from tasks.report.facts import (
    Facts,
    Model,
    Piece,
    Settings,
    Setup,
    Splits,
    cite,
    cite_model,
    in_common,
    listed,
    settings_table,
    shown,
    under,
)
from tasks.report.outcome import Outcome, has_mean, has_seeds
from tasks.report.parts import Heading, Method, Paragraph, Part, counted, in_prose, metric_name
from tasks.report.statistics import RESAMPLES, SIGNIFICANT

_FILTERS = {
    "mojibake": "twice-encoded text",
    "unicode": "Unicode normalisation",
    "control": "control characters",
    "language": "other languages",
    "holes": "sentences with holes",
    "near_duplicates": "near duplicates",
}
_ARCHITECTURES = {
    "bert": ("BERT", "devlin-etal-2019-bert"),
    "modernbert": ("ModernBERT", "warner-etal-2024-modernbert"),
}
_NEW_PIECES = {
    "split": "A new piece starts as the mean of the old pieces that spell it",
    "fasttext": "A new piece starts as the mean of the old pieces that are nearest by fastText",
    "random": "All pieces start with random embeddings",
}


def corpus_and_vocabulary(facts: Facts) -> Iterator[Piece]:
    if "corpus" not in facts.sections:
        return
    settings = dict(facts.sections["corpus"])
    sources = under(settings, "sources")

    def size(source: dict[str, Any], unit: str = "words") -> int:
        return source["train"][unit] + source["valid"][unit]

    def described(name: str) -> str:
        weight = sources.get(f"{name}.weight", 1)
        weighted = f", weight {shown(weight)}" if weight != 1 else ""
        return f"{name} ({counted(size(facts.corpus[name]), 'word')}{weighted})"

    words, documents = (
        counted(sum(size(source, f"{unit}s") for source in facts.corpus.values()), unit)
        for unit in ("word", "document")
    )
    yield (
        f"After cleaning, the {language_name(facts.language)} corpus has {words} in {documents}, "
        f"from {in_prose(list(map(described, facts.corpus)))}. A share of "
        f"{shown(settings.pop('held_out'))} of the documents is held out."
    )
    filters = [_FILTERS.get(key, key) for key, is_on in under(settings, "clean").items() if is_on]
    yield f" The filters are for {in_prose(filters)}." if filters else " No filter is applied."
    added, removed = settings.pop("task_text"), settings.pop("remove_overlap")
    if added:
        yield f" It includes the training texts of {in_prose(added)}."
    if guarded := list(dict.fromkeys(removed + added)):
        yield f" The dev and test sentences of {in_prose(guarded)} are removed from it."
    if others := listed(settings):
        yield f" Its other settings are {others}."
    if facts.vocabulary:
        yield from _vocabulary(facts)


def _vocabulary(facts: Facts) -> Iterator[Piece]:
    pieces = counted(facts.vocabulary["size"], "piece")
    if "vocab" in facts.sections:
        yield " The vocabulary is a cased unigram model, learnt with SentencePiece"
        yield cite("kudo-richardson-2018-sentencepiece")
        settings = {key: value for key, value in facts.sections["vocab"].items() if key != "size"}
        yield f", of {pieces} ({listed(settings)})."
    elif facts.sections["bert"]["init.vocabulary"] == "trim":
        yield f" The vocabulary is the initial model's, trimmed to {pieces} for the corpus."
    else:
        yield f" The vocabulary is the initial model's, of {pieces}."


def encoder(facts: Facts) -> Iterator[Piece]:
    if "bert" not in facts.sections:
        return
    settings = dict(facts.sections["bert"])
    model, init = under(settings, "model"), under(settings, "init")
    name, paper = _ARCHITECTURES[model.pop("type", "bert")]
    shape, embeddings = f" ({listed(model)})" if model else "", settings.pop("embeddings")
    if facts.start:
        yield "Our encoder continues the pre-training of "
        yield from named(facts.start)
        yield f"{shape}.{_warm_start(init)}"
    else:
        yield from (f"Our encoder has the architecture of {name}", cite(paper))
        counts = ", with embeddings initialised from co-occurrence counts"
        yield f" and is trained from scratch{counts if embeddings == 'counted' else ''}{shape}."

    phases: list[str] = []
    while phase := under(settings, f"phases.{len(phases)}"):
        size = phase.get("batch_size") or settings["batch_size"]
        phases.append(
            f"{counted(phase['steps'], 'step')} of {size:,} rows of {phase['length']} pieces"
        )
    del settings["batch_size"]
    objective = "masked language modelling on packed documents"
    if settings.pop("examples") == "pairs":
        objective = "masked language modelling and next sentence prediction"
    yield f" It is trained by {objective} ({listed(under(settings, 'masking'))})"
    yield f" for {', then '.join(phases)}, with seed {facts.seed}. The optimiser is "
    optimizer = under(settings, "optimizer")
    if optimizer.pop("type") == "muon":
        yield from (
            "Muon",
            cite("jordan-etal-2024-muon"),
            " for the layers' matrices and otherwise ",
        )
    yield from ("AdamW", cite("loshchilov-hutter-2019-decoupled"))
    yield f", with linear warm-up and decay ({listed(optimizer | settings)})."


def _warm_start(init: Settings) -> str:
    text = f" {_NEW_PIECES[init['new_pieces']]}." if init["vocabulary"] == "new" else ""
    if steps := init["embedding_steps"]:
        rate = shown(init["embedding_learning_rate"])
        text += f" First the embeddings alone are trained for {counted(steps, 'step')} at {rate}."
    return text


def embeddings(facts: Facts) -> Iterator[Piece]:
    if settings := facts.sections.get("fasttext"):
        yield from (
            "Our word vectors are trained as in fastText",
            cite("bojanowski-etal-2017-enriching"),
        )
        yield f", with {listed(settings)}.{' ' if 'flair' in facts.sections else ''}"
    if settings := facts.sections.get("flair"):
        yield "Our forward and backward character language models are trained as in Flair"
        yield from (cite("akbik-etal-2018-contextual"), f", with {listed(settings)}.")


def named(model: Model) -> Iterator[Piece]:
    if model.is_on_hub:
        yield from (model.name, cite_model(model.name))
    else:
        yield f"the local model {model.name}"


# The paragraphs on the data, the tests and the software.

_DEV = {
    "scattered": "drawn at random from the training data",
    "documents": "cut from the training data in whole documents",
    "blocks": "cut from the training data in blocks of neighbouring items",
}
_HARDWARE = ("device", "precision")


def data(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Piece]:
    for outcome in outcomes:
        yield f"{'' if outcome is outcomes[0] else ' '}The task {outcome.title}"
        if benchmark := outcome.benchmark:
            yield "" if benchmark.title == outcome.title else f", on {benchmark.title}"
            if benchmark.references:
                yield cite(*benchmark.references)
            yield "" if benchmark.title == outcome.title else ","
        kind = outcome.kind.name.replace("_", " ")
        yield f" is of the kind {kind} and is scored by {metric_name(outcome.metric)}."
        yield from _splits(outcome, facts.splits[outcome.name])
    rows = [row for outcome in outcomes for row in outcome.published]
    if sources := list(dict.fromkeys(row.source for row in rows)):
        yield " Scores that are marked as published are from "
        for source in sources:
            yield ("" if source is sources[0] else " and ") + source.name
            if source.reference:
                yield tuple(one._replace(label="") for one in cite(source.reference))
        yield "."


def _splits(outcome: Outcome, splits: Splits) -> Iterator[str]:
    unit, test = f"{outcome.unit}s", len(outcome.test)
    if outcome.folds:
        yield (
            f" Its {test:,} {unit} are cross-validated in {outcome.folds} folds, whose predictions "
            f"are scored together; the first fold has {splits.train:,} for training and "
            f"{splits.dev:,} for dev."
        )
    else:
        yield f" It has {splits.train:,} training, {splits.dev:,} dev and {test:,} test {unit}."
    if splits.dev_origin in _DEV:
        yield f" Dev is {_DEV[splits.dev_origin]}, and is not trained on."
    if splits.borrowed:
        yield f" Of the training {unit}, {splits.borrowed:,} are from further files."
    if sizes := [f"{size:,}" for size in sorted(outcome.curve)[:-1]]:
        yield f" For its learning curve, systems are also fitted on {in_prose(sizes)} {unit}, "
        yield f"with the whole dev set{' and all the further files' if splits.borrowed else ''}."
    if more := [f"{name} ({len(one.test):,})" for name, one in outcome.more_tests.items()]:
        which = "Models fitted on all folds are" if outcome.folds else "The same models are also"
        yield f" {which} tested on the {unit} of {in_prose(more)}."
    if outcome.note and not outcome.folds:
        yield f" {outcome.note}"


def tests(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Piece]:
    if not outcomes:
        return
    yield "Whatever is chosen during a fit is chosen on dev"
    if any("learning_rate" in keys for setup in facts.systems for keys in setup.chosen.values()):
        yield "; a list of learning rates is tried with one seed, and all seeds use the best"
    yield ". Scores are means over seeds." if has_seeds(outcomes) else "."
    yield f" A 95% interval comes from {RESAMPLES:,} bootstrap resamples of the test items"
    if has_seeds(outcomes):
        yield ", each shifted by a draw from Student's t for the mean over seeds"
    yield ". Two systems are compared on the same resamples"
    yield cite("koehn-2004-statistical")
    yield f", by a two-sided test at {SIGNIFICANT}, with the correction of Holm"
    yield from (cite("holm-1979-simple"), " for all pairs of systems on that task and metric.")
    if has_mean(outcomes):
        yield " For a mean over tasks, each task is resampled on its own."


def software(facts: Facts) -> Iterator[Piece]:
    yield "All this was done with bert-flax, which follows Agerri et al."
    yield tuple(one._replace(label="2020") for one in cite("agerri-etal-2020-give"))
    yield "."
    stages = facts.environments
    if versions := [
        f"{name} {found}"
        for name in _packages(facts)
        if (found := _values_of(stages.values(), name))
    ]:
        yield f" The versions were {in_prose(versions)}."
    fits = [one for stage, one in stages.items() if stage.startswith("results/")]
    for what, some in (("Pre-training", [stages.get("bert", {})]), ("Neural fits", fits)):
        device, precision = (_values_of(some, key) for key in _HARDWARE)
        if device:
            yield f" {what} ran on {device}{precision and f', in {precision}'}."
    if not all(stages.values()):
        yield f" The versions of {'some' if versions else 'its'} stages were not recorded."


def _packages(facts: Facts) -> list[str]:
    """The packages that this run used, out of all whose versions were recorded."""
    used = {*facts.sections, *(setup.type for setup in facts.systems)}
    names = ["bert-flax", "Python", "numpy"]
    names += ["scikit-learn"] if used - {"majority", "predictions", "corpus", "vocab"} else []
    names += ["sentencepiece"] if used & {"vocab", "bpemb"} else []
    names += ["tokenizers"] if "bert" in used else []
    names += ["jax", "flax", "optax"] if _values_of(facts.environments.values(), "device") else []
    names += ["fasttext-community"] if used & {"fasttext", "stacked", "bpemb"} else []
    return names + (["flair", "torch"] if used & {"flair", "stacked"} else [])


def _values_of(environments: Iterable[dict[str, str]], key: str) -> str:
    """The values of `key` in the environments, joined by `or`."""
    return " or ".join(dict.fromkeys(one[key] for one in environments if key in one))


# A paragraph on each system.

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


def method(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Part]:
    paragraphs = (
        corpus_and_vocabulary(facts),
        encoder(facts),
        embeddings(facts),
        data(facts, outcomes),
        *(system(setup, outcomes) for setup in facts.systems),
        tests(facts, outcomes),
        software(facts),
    )
    yield Heading("Method")
    yield from (Method(pieces) for pieces in map(list, paragraphs) if pieces)
    yield settings_table(facts)
    yield Paragraph(
        "report/ has this as method.tex, and the works that it cites as references.bib."
    )
