"""The corpus stage, and the search of the corpus for the tasks' dev and test sentences."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.build import build_corpus, workers_for
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.duplicates import Probes
from bert_flax.corpus.sentences import SentenceSplitter
from bert_flax.corpus.stored import SPLITS, Corpus, groups, read_stats
from bert_flax.data.samplers import check_documents
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.parallel import Workers
from bert_flax.progress import track
from tasks.config import Study
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.kinds.example import Example
from tasks.kinds.kind import Kind
from tasks.layout import Variant
from tasks.pipeline.pretraining import shaped
from tasks.pipeline.stage import Cost, Input, Stage, settings_of
from tasks.report.corpus import OVERLAP_VERSION, corpus_report
from tasks.report.parts import markdown

log = logging.getLogger(__name__)

_SENTENCES_AT_ONCE = 50_000

Tests = Mapping[str, Sequence[Stage]]  # by task, the stages that hold its dev and test sets
ShardWorkers = Callable[[], Workers | None]  # None stands for this machine's cores


def corpus_stage(study: Study, config: CorpusConfig, tasks: Tests, workers: ShardWorkers) -> Stage:
    guarded = [name for name in config.guarded_tasks if name in study.tasks]

    def build(folder: Path) -> list[Path]:
        if not (folder / "stats.json").exists():  # else only the report was lost
            unwanted = [text for name in guarded for _, text in held_out(study, config, name)]
            added = _training_texts(study, config, guarded)
            corpus = build_corpus(config, study.language, folder, unwanted, added, workers())
            # Check now, while the corpus can still be rebuilt without --force.
            if study.bert and shaped(study.bert).layout == "pairs":
                check_documents(corpus)
        files.write(folder / "report.md", markdown(corpus_report(read_stats(folder))))
        log.info("corpus: read what was dropped, and why, in %s", folder / "report.md")
        corpus = Corpus.open(folder)
        texts = (corpus.path(split, source) for split in SPLITS for source in corpus.sources)
        return sorted([folder / "report.md", folder / "stats.json", *texts])

    def inputs() -> dict[str, Input]:
        return {
            f"corpus.sources.{number}.path": Input(source.files(), source.format_of)
            for number, source in enumerate(config.sources)
            if not source.is_on_hub
        }

    # A source on the hub is known by its address and commit, so no check needs the network.
    addresses = {
        f"corpus.sources.{number}.path": str(source.path)
        for number, source in enumerate(config.sources)
        if source.is_on_hub
    }
    return Stage(
        "corpus",
        build,
        {"language": study.language, **settings_of("corpus", config), **addresses},
        detect=functools.partial(_detected, config),
        inputs=inputs,
        needs=tuple(stage for name in config.named_tasks for stage in tasks[name]),
        # By default, editing a task must not cost the models that were trained on the corpus.
        after=tuple(stage for name in guarded for stage in tasks[name]),
        progress=lambda _, damaged: "stats.json" if list(damaged) == ["report.md"] else None,
    )


def _detected(config: CorpusConfig) -> dict[str, Any]:
    """Each source's commit on the hub, or its format and encoding if its files have the same."""
    detected: dict[str, Any] = {}
    for index, source in enumerate(config.sources):
        if source.is_on_hub:
            detected[f"corpus.sources.{index}.commit"] = source.origin().commit
            continue
        by_extension = source.model_copy(update={"format": None})
        with contextlib.suppress(UserError):  # without `format`, its files would be refused
            formats = set(map(by_extension.format_of, source.files()))
            if len(formats) == 1:
                detected[f"corpus.sources.{index}.format"] = min(formats)
        if not {"html", "warc"}.intersection(map(source.format_of, source.files())):
            detected[f"corpus.sources.{index}.encoding"] = "utf-8"  # a page may declare another
    return detected


def overlap_stage(
    study: Study, config: CorpusConfig, corpus: Stage, tasks: Tests, workers: ShardWorkers
) -> Stage:
    """The search is a separate stage, so that adding a task leaves the corpus and models valid."""

    def build(folder: Path) -> list[Path]:
        report = _search(study, config, workers())
        files.write_json(study.folder.overlap, {"tasks": report}, version=OVERLAP_VERSION)
        for name, splits in report.items():
            if not any(overlap["found"] for overlap in splits.values()):
                continue
            counts = " and ".join(
                f"{len(overlap['found'])} of {overlap['searched']:,} {split}"
                for split, overlap in splits.items()
            )
            remedy = "A corpus that is built anew leaves them out"
            if config.remove_overlap is not None and name not in config.guarded_tasks:
                remedy = "`corpus.remove_overlap` takes them out"
            message = "tasks.%s: the corpus has %s sentences, listed in %s. %s."
            log.warning(message, name, counts, study.folder.overlap, remedy)
        return [study.folder.overlap]

    needs = (corpus, *(stage for stages in tasks.values() for stage in stages))
    more = [stage.name for stages in tasks.values() for stage in stages[1:]]
    settings = {"tasks": list(tasks)} | ({"more_tests": more} if more else {})
    return Stage("overlap", build, settings, needs=needs, cost=Cost.SUMMARY)


def _training_texts(
    study: Study, config: CorpusConfig, guarded: Sequence[str]
) -> dict[str, list[str]]:
    """The tasks' training texts to add to the corpus, by source.

    Texts that are also in dev or test are removed here, since the overlap search skips very short
    sentences.
    """
    held = {text for name in guarded for _, text in _held_out_texts(study, name)}
    added = {}
    for source, name in config.task_sources.items():
        task = Task.open(study.folder.task(name))
        added[source] = [text for text in texts_of(task.kind, task.train) if text not in held]
    return added


def held_out(study: Study, config: CorpusConfig, name: str) -> Iterator[tuple[str, str]]:
    """The split's name and the sentence, for each sentence of a task's dev and test sets."""
    is_cut = study.tasks[Variant.of(name).task].kind.labels_words
    cut = SentenceSplitter(study.language, config.sentences)
    for split, text in _held_out_texts(study, name):
        yield from ((split, sentence) for sentence in ([text] if is_cut else cut(text)))


def _held_out_texts(study: Study, name: str) -> Iterator[tuple[str, str]]:
    task = Task.open(study.folder.task(name))
    splits = {"dev": [] if task.folds else task.dev, "test": task.test}  # folds test on dev too
    whole = Variant.of(name).task
    for test in study.tasks[whole].more_tests:
        splits[test] = read_stored(study.folder.more_test(whole, test), task.kind)
    for split, examples in splits.items():
        yield from ((split, text) for text in texts_of(task.kind, examples))


def texts_of(kind: Kind, examples: Sequence[Example]) -> Iterator[str]:
    for inputs, _ in examples:
        yield from [" ".join(inputs)] if kind.labels_words else kind.texts(inputs)


def _search(study: Study, config: CorpusConfig, workers: Workers | None) -> dict[str, Any]:
    wanted = [(name, *pair) for name in study.tasks for pair in held_out(study, config, name)]
    probes = Probes(sentence for *_, sentence in wanted)
    corpus = Corpus.open(study.folder.corpus)
    sources: dict[int, set[str]] = collections.defaultdict(set)
    jobs = (
        (source, group)
        for source in corpus.sources
        for split in SPLITS
        for group in groups(corpus.documents(split, source), _SENTENCES_AT_ONCE)
    )
    with workers or Workers(workers_for(config, corpus.total("train").words // 4)) as workers:
        results = workers.map(functools.partial(_found, probes), jobs)
        for source, numbers in track(results, "overlap", None, "parts"):
            for number in numbers:
                sources[number].add(source)

    report: dict[str, Any] = {
        name: {split: {"searched": 0, "found": []} for split in ("dev", "test", *task.more_tests)}
        for name, task in study.tasks.items()
    }
    for number in probes.searched:
        name, split, sentence = wanted[number]
        report[name][split]["searched"] += 1
        if number in sources:
            match = {"sentence": sentence, "sources": sorted(sources[number])}
            report[name][split]["found"].append(match)
    return report


def _found(probes: Probes, job: tuple[str, list[list[str]]]) -> tuple[str, set[int]]:
    return job[0], {match.probe for match in probes.find(job[1])}
