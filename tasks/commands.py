"""What each command does and prints. Each imports its own code, so that the others start fast."""

import contextlib
import io
import itertools
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from bert_flax.errors import UserError
from tasks import console

if TYPE_CHECKING:
    from bert_flax.files import Path
    from bert_flax.pretraining.config import BertConfig, Phase
    from tasks.config import Study
    from tasks.inference.predictor import Given, Predictor, Unit

    Batches = Iterator[list[Unit]]

# A bundle as it is sent, or its model. Any other file is a config.
_MISTAKEN_FOR_BUNDLES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".onnx")


def run(arguments: Namespace) -> None:
    """Build what a config describes, skipping what is done."""
    study, until = _study(arguments), arguments.until_step
    if arguments.check and study.bert:
        from tasks.pipeline.check import phases_left

        if phases := phases_left(study, study.bert, until):
            _rehearse(study, study.bert, phases, sys.stderr, as_json=False)
    results = _build(study, arguments.verbose, arguments.stages, until=until, force=arguments.force)
    if sys.stdout.isatty() and not until:
        from tasks.pipeline.quickstart import next_steps

        if steps := next_steps(study, results, arguments.config, arguments.set):
            print(f"\n{steps}")


def quickstart(arguments: Namespace) -> None:
    """Run every stage on the small bundled sample, offline."""
    from tasks.pipeline import quickstart

    study = quickstart.sample_study(arguments.output)
    with quickstart.without_advice():
        results = _build(study, arguments.verbose)
    if results:
        with _terminal(arguments.verbose):
            print(f"\n{quickstart.first_prediction(study, results)}")


def init(arguments: Namespace) -> None:
    """Print a config for this text and these tasks, sized to the machine and the time."""
    from tasks.planning.folders import read_flags
    from tasks.planning.init import starter_config

    paths = [_path(text) for text in arguments.text]
    fields = [int(field) if field.isdecimal() else field for field in arguments.field or ()]
    flags = {
        "format": arguments.format and arguments.format.lower(),
        "encoding": arguments.encoding if arguments.encoding != "utf-8" else None,
        "field": fields[0] if len(fields) == 1 else fields or None,
        "documents": arguments.documents,
        "split": arguments.split,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    tasks = read_flags(arguments.task)
    options = {name: getattr(arguments, name) for name in ("hours", "tpu", "recipe", "output")}
    print(starter_config(paths, arguments.language, given, tasks, **options), end="")


def status(arguments: Namespace) -> None:
    """Show what is done, running, stale or missing."""
    from tasks.pipeline.stages import study_status
    from tasks.report.terminal import status_table

    print(status_table(study_status(_study(arguments))))


def plan(arguments: Namespace) -> None:
    """Estimate each stage's time and memory here, or on a TPU that is not attached."""
    if arguments.tpu:
        _plan_for_tpu(arguments)
        return
    from tasks.planning.plan import plan_here, stages_table
    from tasks.report.terminal import plain_table

    plan = plan_here(_study(arguments))
    print(json.dumps(plan, indent=2) if arguments.json else plain_table(stages_table(plan)))
    if plan["peak_bytes"] > plan["memory_bytes"]:
        logging.getLogger(__name__).warning("This config may not fit in this machine's memory.")


def _plan_for_tpu(arguments: Namespace) -> None:
    from tasks.planning.plan import plan_for_tpu
    from tasks.report.terminal import plan_table

    study = _study(arguments, reads_run=False)  # its bucket may not exist yet
    if not study.bert:
        raise UserError(f"{arguments.config} has no `bert` section to plan for.")
    if not 0 < arguments.utilisation <= 1:
        raise UserError("--utilisation: expected a share between 0 and 1, such as 0.4.")
    plan = plan_for_tpu(study, study.bert, arguments.tpu, arguments.utilisation)
    print(json.dumps(plan, indent=2) if arguments.json else plan_table(plan))


def check(arguments: Namespace) -> None:
    """Rehearse pre-training on this machine's devices and output folder, changing nothing."""
    from bert_flax.model.tpus import Tpu
    from tasks.pipeline.check import check_for_tpu, phases_left

    study, until = _study(arguments), arguments.until_step
    if arguments.tpu:
        tpu = Tpu.named(arguments.tpu)
        check_for_tpu(study, study.bert, tpu, until)
        print(f"Nothing that can be checked from here stands in the way of a {tpu.name}.")
        return
    if not (config := study.bert):
        raise UserError(f"{arguments.config} has no `bert` section to check.")
    if not (phases := phases_left(study, config, until)):
        raise UserError("This run has no steps left. To check the machine, set another `output`.")
    _rehearse(study, config, phases, sys.stdout, arguments.json)


def _rehearse(
    study: "Study", config: "BertConfig", phases: "list[Phase]", file: TextIO, as_json: bool
) -> None:
    from tasks.pipeline.check import check_here
    from tasks.report.terminal import check_table

    found = check_here(study, config, phases)
    print(json.dumps(found, indent=2) if as_json else check_table(found), file=file, flush=True)
    if found["problems"]:
        raise UserError(f"The check failed. {' '.join(found['problems'])}")


def export(arguments: Namespace) -> None:
    """Write any kept checkpoint as a transformers folder."""
    import jax

    from tasks.pipeline.pretraining import export_checkpoint

    jax.config.update("jax_platforms", "cpu")  # the accelerator may be busy training
    folder = _path(arguments.output)
    step = export_checkpoint(_study(arguments), arguments.step, folder)
    print(f"Step {step} is exported to {folder}")


def score(arguments: Namespace) -> None:
    """Score a file of predictions against a gold file."""
    from tasks.data.predicted import score_files
    from tasks.kinds import kind_named
    from tasks.report.terminal import scores_table

    gold, predicted = _path(arguments.gold), _path(arguments.predicted)
    kind = kind_named(arguments.kind)
    scores = score_files(gold, predicted, kind, by_position=arguments.by_position)
    print(json.dumps(scores) if arguments.json else scores_table(scores))


def predict(arguments: Namespace) -> None:
    """Label text with a bundle, or with a system that a run has fitted."""
    from tqdm import tqdm

    from tasks import api
    from tasks.inference.writers import writer

    path, texts = _path(arguments.config), arguments.text
    suffix = path.suffix.lower()
    is_file = path.exists() and not path.is_dir()
    is_config = suffix in (".yaml", ".yml") or (is_file and suffix not in _MISTAKEN_FOR_BUNDLES)
    names, texts = (texts[:2], texts[2:]) if is_config else ([], texts)
    if texts and arguments.file:
        raise UserError("Give TEXT or --file, not both.")
    if texts and arguments.form not in (None, "text"):
        raise UserError("--from names the form of --file or of standard input. TEXT is text.")
    predictor = api.predictor(path, *names, seed=arguments.seed, settings=arguments.set)
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, and on Windows too
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write = writer(arguments.to, predictor, sys.stdout)
    if arguments.file:
        batches = _file_batches(predictor, _path(arguments.file), arguments.form)
    elif texts:
        batches = predictor.unit_batches(_typed_items(predictor, texts))
    else:
        batches = _piped_batches(predictor, arguments.form)
    for units in batches:
        records = predictor.records(units)
        with tqdm.external_write_mode():  # a progress bar may be on the same terminal
            write(units, records)
            sys.stdout.flush()


def _typed_items(predictor: "Predictor", texts: list[str]) -> Iterable["Given"]:
    from tasks.data.unlabelled import checked

    if predictor.kind.labels_words:  # an entity's offsets count every character
        return (checked(number, text) for number, text in enumerate(texts, 1) if text.strip())
    texts = list(_typed(texts))
    # A tab is hard to type, and each shell has its own way.
    is_one_pair = predictor.takes_pairs and len(texts) == 2 and "\t" not in "".join(texts)
    return [texts] if is_one_pair else texts


def _file_batches(predictor: "Predictor", path: "Path", form: str | None) -> "Batches":
    from tasks.data.unlabelled import count_items

    batches = predictor.unit_batches(predictor.items_in(path, form))
    yield from _with_progress(batches, count_items(path, form))


def _piped_batches(predictor: "Predictor", form: str | None) -> "Batches":
    from bert_flax.text import json_object
    from tasks.data.unlabelled import StandardInput, is_json, presumed_text

    piped = StandardInput()
    lines = piped.lines()
    if form is None:  # a stream has no name to give its form, and no prose is a JSON record
        first = list(itertools.islice(lines, 1))
        lines = itertools.chain(first, lines)
        form = "jsonl" if first and is_json(first[0][1]) else None
    items: Iterator[Given]
    if form is None:
        items = presumed_text(lines, "Standard input", predictor.labels, predictor.takes_pairs)
    elif form == "text":
        items = (line for _, line in lines)
    elif form == "jsonl":
        items = (json_object(line, f"Standard input:{number}") for number, line in lines)
    else:
        with piped.as_file(form) as path:
            yield from _file_batches(predictor, path, form)
        return
    batches = predictor.unit_batches(items, piped.is_idle)
    yield from batches if sys.stdin.isatty() else _with_progress(batches, None)


def _with_progress(batches: "Batches", total: int | None) -> "Batches":
    from bert_flax.progress import Progress

    done = 0
    with Progress("predict", total, "items") as progress:
        for units in batches:
            yield units
            progress.advance(units[-1].item + 1 - done)
            done = units[-1].item + 1


def bundle(arguments: Namespace) -> None:
    """Write a fitted system as a folder that predicts without the run, JAX or PyTorch."""
    from tasks.pipeline.bundling import write_bundle

    folder, options = _path(arguments.output), {"seed": arguments.seed, "int8": arguments.int8}
    write_bundle(_study(arguments), arguments.system, arguments.task, folder, **options)
    print(f"The bundle is in {folder}")


def serve(arguments: Namespace) -> None:
    """Answer requests to a bundle over HTTP, with a page to try it on."""
    from tasks import server
    from tasks.inference.bundle import open_bundle

    predictor = open_bundle(_path(arguments.bundle))
    server.serve(predictor, arguments.host, arguments.port, arguments.allow_host)


def fill_mask(arguments: Namespace) -> None:
    """Show what a BERT would put in place of [MASK]."""
    import bert_flax
    from tasks.report.terminal import ranked_table

    found = bert_flax.fill_mask(
        _named(arguments.model, "export"), arguments.text, top=arguments.top
    )
    print("\n\n".join(ranked_table("piece", "probability", ranked) for ranked in found))


def tokenize(arguments: Namespace) -> None:
    """Show how a vocabulary cuts text, beside other models'."""
    from bert_flax.interop.tokenizers import segment
    from bert_flax.settings import folder_or_hub_name
    from tasks.report.terminal import pieces_table

    texts, cuts = list(_typed(arguments.text)), {}
    for name in (arguments.model, *arguments.against):
        cuts[name] = segment(folder_or_hub_name(_named(name, "vocab")), texts)
    print(pieces_table(texts, cuts))


def neighbours(arguments: Namespace) -> None:
    """Show the words whose fastText vectors are nearest."""
    from classic_embeddings.fasttext.vectors import load_vectors
    from tasks.report.terminal import ranked_table

    vectors = load_vectors(_model(arguments.model, "fasttext/vectors.bin"))
    tables = [
        ranked_table(w, "cosine", vectors.neighbours(w, arguments.top))
        for w in _typed(arguments.words)
    ]
    print("\n\n".join(tables))


def _typed(texts: list[str]) -> Iterator[str]:
    """The texts on the command line, or else the lines of standard input."""
    from tasks.data.unlabelled import StandardInput, checked

    if not texts:
        return (line for _, line in StandardInput().lines())
    tidy = (checked(n, t).rstrip("\r\n").removeprefix("\ufeff") for n, t in enumerate(texts, 1))
    return (text for text in tidy if text.strip())


def _named(text: str, inside: str) -> str:
    """As `_model`, but the text may be a hub name too."""
    is_local = _path(text).exists() or text.lower().endswith((".yaml", ".yml"))
    return str(_model(text, inside)) if is_local else text


def _model(text: str, inside: str) -> "Path":
    """The file or folder itself, or what the run that it names has `inside`."""
    from tasks.layout import RunFolder

    path = _path(text)
    if path.suffix.lower() in (".yaml", ".yml"):
        from tasks.pipeline.loading import load_study

        path = load_study(path, reads_run=False).output
    elif not RunFolder(path).checksums.exists():
        return path / name if (path / (name := inside.rpartition("/")[2])).exists() else path
    if not (path / inside).exists():
        stage = inside.partition("/")[0]
        raise UserError(f"{path} has no {inside} yet. The `{stage}` stage of `run` builds it.")
    return path / inside


def _build(
    study: "Study", verbose: bool, stages: Sequence[str] = (), **options: Any
) -> dict[str, Any] | None:
    from tasks.pipeline.executors import run_with_executor
    from tasks.pipeline.report import terminal_report

    with _terminal(verbose):
        results = run_with_executor(study, stages, **options)
        logging.getLogger(__name__).info("The run folder is %s", study.output)
    if "corpus" in stages:
        _print_corpus(study)
    if results:
        is_brief = sys.stdout.isatty() and not verbose
        print("\n" if is_brief else "", terminal_report(study, results, not is_brief), sep="")
    return results


def _terminal(verbose: bool) -> contextlib.AbstractContextManager[None]:
    """A pipe or a file gets every message, since it cannot show a bar."""
    return console.quietly() if sys.stderr.isatty() and not verbose else contextlib.nullcontext()


def _print_corpus(study: "Study") -> None:
    from bert_flax.corpus.stored import read_stats
    from tasks.pipeline.corpus import read_overlap
    from tasks.report.corpus import filters_table, overlap_table, sizes_table
    from tasks.report.terminal import plain_table

    stats = read_stats(study.folder.corpus)
    print(plain_table(sizes_table(stats)), plain_table(filters_table(stats)), sep="\n\n")
    if study.tasks and study.folder.overlap.exists():
        print(f"\n{plain_table(overlap_table(read_overlap(study)))}")


def _study(arguments: Namespace, *, reads_run: bool = True) -> "Study":
    from tasks.pipeline.loading import load_study

    return load_study(_path(arguments.config), arguments.set, reads_run=reads_run)


def _path(text: str) -> "Path":
    from bert_flax.settings import resolve

    try:
        return resolve(text)
    except ValueError as error:
        raise UserError(f"`{text}`: {error}.") from None
