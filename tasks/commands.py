"""Each command: its arguments, as `cli.py` reads them from its signature, and what it prints.

Each imports its own code, so that the others start fast.
"""

import argparse
import contextlib
import json
import logging
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from bert_flax.errors import UserError
from tasks import api, console
from tasks.api import full_path, load_config
from tasks.kinds import KINDS

if TYPE_CHECKING:
    from bert_flax.files import Path
    from bert_flax.pretraining.config import BertConfig, Phase
    from tasks.config import Study
    from tasks.inference.predictor import BasePredictor

log = logging.getLogger(__name__)

_STAGES = "corpus, vocab, bert, export, fasttext, flair, evaluate or report"
_FORMS = ("jsonl", "conll", "conllu", "csv", "label-studio", "doccano")
_RECIPES = ("auto", "adapt", "fast", "paper")


def arg(help: str, metavar: str | None = None, **options: Any) -> dict[str, Any]:
    """What a signature cannot tell `add_argument`. A `flag` replaces the parameter's name."""
    return {"help": help, **({"metavar": metavar} if metavar else {}), **options}


def _number(read: type, low: float, high: float, wanted: str) -> Callable[[str], float]:
    def checked(text: str) -> float:
        with contextlib.suppress(ValueError):
            if low <= read(text) <= high:
                return read(text)
        raise argparse.ArgumentTypeError(f"expected {wanted}, not `{text}`")

    return checked


def _field(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


_count = _number(int, 1, 100_000, "a whole number from 1 to 100000")
_port = _number(int, 0, 65535, "a port from 0 to 65535")
_positive = _number(int, 1, math.inf, "a whole number above 0")
_hours = _number(float, math.ulp(0), 10_000, "a number of hours, such as 2 or 0.5")
_share = _number(float, math.ulp(0), 1, "a share between 0 and 1, such as 0.4")

_SET = arg("change a setting, as in bert.batch_size=32", "KEY=VALUE", flag="--set")
Settings = Annotated[Sequence[str], _SET | {"action": "extend", "nargs": "+"}]
Config = Annotated[str, arg("a YAML file", "CONFIG")]
Model = Annotated[str, arg("a config, a folder or a hub name", "MODEL")]
Texts = Annotated[str, arg("default: standard input", "TEXT")]
NewFolder = Annotated[str, arg("a new or empty folder", "DIR")]
Seed = Annotated[int | None, arg("default: the best on dev", "N", type=int)]
UntilStep = Annotated[int | None, arg("pause pre-training there", "N", type=_positive)]
Top = Annotated[int, arg("how many to show", "N", type=_positive)]
Json = Annotated[bool, arg("print JSON", flag="--json")]
Verbose = Annotated[bool, arg("show all that goes into run.log")]


def run(
    config: Config,
    *stages: Annotated[str, arg(f"{_STAGES} (default: all)", "STAGE")],
    settings: Settings = (),
    until_step: UntilStep = None,
    force: Annotated[bool, arg("move stale output to old/ and rebuild")] = False,
    check: Annotated[bool, arg("first rehearse, as `check` does")] = False,
    verbose: Verbose = False,
) -> None:
    """Build what a config describes, skipping what is done."""
    study = load_config(config, settings)
    if check and study.bert:
        from tasks.pipeline.check import phases_left

        if phases := phases_left(study, study.bert, until_step):
            _rehearse(study, study.bert, phases, sys.stderr, as_json=False)
    results = _build(study, verbose, stages, until=until_step, force=force)
    if sys.stdout.isatty() and not until_step:
        from tasks.pipeline.quickstart import next_steps

        if steps := next_steps(study, results, config, settings):
            print(f"\n{steps}")


def quickstart(
    *,
    output: Annotated[str, arg("the run folder", "DIR")] = "runs/quickstart",
    force: Annotated[bool, arg("move what is stale to old/, and build it again")] = False,
    verbose: Verbose = False,
) -> None:
    """Run every stage on the small bundled sample, offline."""
    from tasks.pipeline import quickstart

    study = quickstart.sample_study(output)
    with quickstart.without_advice():
        results = _build(study, verbose, force=force)
    if results:
        with console.quietly(verbose):
            print(f"\n{quickstart.first_prediction(study)}")


def init(
    texts: Annotated[
        list[str], arg("a file, a folder or a quoted glob (default: the hub's)", "TEXT", nargs="*")
    ],
    *,
    language: Annotated[str, arg("ISO 639, such as eu", "CODE")],
    task: Annotated[
        Sequence[str],
        arg("a labelled file, a folder with train and test, or a benchmark", "NAME[:KIND]=PATH"),
    ] = (),
    hours: Annotated[
        float | None,
        arg("the whole run's time (default: at most 4 on a CPU, else 48)", "H", type=_hours),
    ] = None,
    tpu: Annotated[str | None, arg("size it for this TPU, not for this machine", "TYPE")] = None,
    output: Annotated[
        str | None, arg("the run folder; gs://... for --tpu (default: runs/CODE)", "PATH")
    ] = None,
    recipe: Annotated[
        Any, arg("continue a public model, or train from scratch", type=str.lower, choices=_RECIPES)
    ] = "auto",
    model: Annotated[
        str | None, arg("the public encoder: a hub name or a folder (default: measured)", "NAME")
    ] = None,
    encoding: Annotated[str, arg("of the text")] = "utf-8",
    format: Annotated[
        str | None, arg("such as text, csv or jsonl (default: each file's)", "NAME", type=str.lower)
    ] = None,
    field: Annotated[
        Sequence[str | int],
        arg("the text's field or column, by name or from 1; may be repeated", "NAME", type=_field),
    ] = (),
    documents: Annotated[
        str | None, arg("what ends one in plain text", choices=("blank-line", "line", "file"))
    ] = None,
    split: Annotated[str | None, arg("of a TensorFlow Datasets set", "NAME")] = None,
) -> None:
    """Print a config for this text and these tasks, sized to the machine and the time."""
    from tasks.planning.folders import read_flags
    from tasks.planning.init import starter_config

    paths = [full_path(text, is_raw_text=True) for text in texts]
    flags = {
        "format": format,
        "encoding": encoding if encoding != "utf-8" else None,
        "field": field[0] if len(field) == 1 else field or None,
        "documents": documents,
        "split": split,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    config = starter_config(
        paths,
        language,
        given,
        read_flags(task),
        hours=hours,
        tpu=tpu,
        recipe=recipe,
        model=model,
        output=output,
    )
    print(config, end="")


def status(config: Config, *, settings: Settings = ()) -> None:
    """Show what is done, running, stale or missing."""
    from tasks.pipeline.stages import study_status
    from tasks.report.terminal import status_table

    print(status_table(study_status(load_config(config, settings))))


def plan(
    config: Config,
    *,
    settings: Settings = (),
    tpu: Annotated[str | None, arg("such as v2-8, v3-8 or v6e-8", "TYPE")] = None,
    utilisation: Annotated[
        float, arg("the share of a TPU's peak FLOP/s that the hours assume", "SHARE", type=_share)
    ] = 0.4,
    as_json: Json = False,
) -> None:
    """Estimate each stage's time and memory here, or on a TPU that is not attached."""
    from tasks.planning.plan import plan_for_tpu, plan_here, stages_table
    from tasks.report.terminal import plain_table, plan_table

    study = load_config(config, settings, reads_run=not tpu)  # a TPU's bucket may not exist yet
    if not tpu:
        plan = plan_here(study)
        print(json.dumps(plan, indent=2) if as_json else plain_table(stages_table(plan)))
        if plan["peak_bytes"] > plan["memory_bytes"]:
            log.warning("This config may not fit in this machine's memory.")
        return
    if not study.bert:
        raise UserError(f"{config} has no `bert` section to plan for.")
    plan = plan_for_tpu(study, study.bert, tpu, utilisation)
    print(json.dumps(plan, indent=2) if as_json else plan_table(plan))


def check(
    config: Config,
    *,
    settings: Settings = (),
    until_step: UntilStep = None,
    tpu: Annotated[str | None, arg("check only what can be known before renting", "TYPE")] = None,
    as_json: Json = False,
) -> None:
    """Rehearse pre-training on this machine's devices and output folder, changing nothing."""
    if tpu and as_json:
        raise UserError("Give --tpu or --json, not both.")
    from bert_flax.model.tpus import Tpu
    from tasks.pipeline.check import check_for_tpu, phases_left

    study = load_config(config, settings)
    if tpu:
        wanted = Tpu.named(tpu)
        check_for_tpu(study, study.bert, wanted, until_step)
        print(f"Nothing that can be checked from here stands in the way of a {wanted.name}.")
        return
    if not study.bert:
        raise UserError(f"{config} has no `bert` section to check.")
    phases = phases_left(study, study.bert, until_step)
    if not phases:
        raise UserError("This run has no steps left. To check the machine, set another `output`.")
    _rehearse(study, study.bert, phases, sys.stdout, as_json)


def _rehearse(
    study: "Study", config: "BertConfig", phases: "list[Phase]", file: TextIO, as_json: bool
) -> None:
    from tasks.pipeline.check import check_here
    from tasks.report.terminal import check_table

    checked = check_here(study, config, phases)
    print(json.dumps(checked, indent=2) if as_json else check_table(checked), file=file, flush=True)
    if checked["problems"]:
        raise UserError(f"The check failed. {' '.join(checked['problems'])}")


def export(
    config: Config,
    *,
    settings: Settings = (),
    output: NewFolder,
    step: Annotated[int | None, arg("default: the newest", "N", type=_positive)] = None,
) -> None:
    """Write any kept checkpoint as a transformers folder."""
    import jax

    from tasks.pipeline.stages import export_checkpoint

    jax.config.update("jax_platforms", "cpu")  # the accelerator may be busy training
    folder = full_path(output)
    step = export_checkpoint(load_config(config, settings), step, folder)
    print(f"Step {step} is exported to {folder}")


def score(
    gold: Annotated[str, arg("a task file", "GOLD")],
    predicted: Annotated[str, arg("the same items, with other labels", "PREDICTED")],
    *,
    kind: Annotated[str, arg("of the task", choices=KINDS)],
    by_position: Annotated[bool, arg("score even where the words or texts differ")] = False,
    as_json: Json = False,
) -> None:
    """Score a file of predictions against a gold file."""
    from tasks.data.predicted import score_files
    from tasks.report.terminal import scores_table

    scores = score_files(
        full_path(gold), full_path(predicted), KINDS[kind], by_position=by_position
    )
    print(json.dumps(scores) if as_json else scores_table(scores))


Source = Annotated[
    str, arg("a bundle, or a YAML file and two names", "BUNDLE | CONFIG SYSTEM TASK")
]
OneTask = Annotated[str | None, arg("one of a bundle's tasks", "NAME")]
Form = Annotated[
    str | None,
    arg(
        "the input's form (default: what the file's name says, or else text)",
        flag="--from",
        type=str.lower,
        choices=("text", *_FORMS),
    ),
]
To = Annotated[str, arg("the output's form", type=str.lower, choices=_FORMS)]
Keep = Annotated[
    Sequence[str],
    arg("fields of the input to copy into each record", "A,B", type=_names, action="extend"),
]


def predict(
    source: Source,
    *texts: Texts,
    file: Annotated[str | None, arg("a text on each line, a task file, or a folder")] = None,
    task: OneTask = None,
    form: Form = None,
    keep: Keep = (),
    to: To = "jsonl",
    seed: Seed = None,
    settings: Settings = (),
) -> None:
    """Label text with a bundle, or with a system that a run has fitted."""
    from tasks.inference.streams import Input, print_predictions

    names = _fit_names(source, texts)
    texts = texts[len(names) :]
    if texts and file:
        raise UserError("Give TEXT or --file, not both.")
    if texts and form not in (None, "text"):
        raise UserError("--from names the form of --file or of standard input. TEXT is text.")
    predictor = _predictor(source, names, task, seed, settings)
    print_predictions(predictor, Input(full_path(file) if file else None, texts, form, keep), to)


def suggest(
    source: Source,
    *names: Annotated[str, arg(argparse.SUPPRESS)],
    file: Annotated[str, arg("the texts to choose from: a file or a folder")],
    count: Annotated[int, arg("how many texts or sentences", "N", type=_count)],
    task: OneTask = None,
    form: Form = None,
    keep: Keep = (),
    to: To = "jsonl",
    seed: Seed = None,
    settings: Settings = (),
) -> None:
    """Choose what to label next, and write the model's answers in for people to correct."""
    from tasks.inference.streams import Input, print_suggestions

    if names != _fit_names(source, names):
        raise UserError("`suggest` takes BUNDLE, or CONFIG SYSTEM TASK. The texts are in --file.")
    chosen, *others = _predictor(source, names, task, seed, settings).tasks.values()
    if others:
        raise UserError(f"{source} has several tasks. Choose one, as in `--task {chosen.task}`.")
    print_suggestions(chosen, Input(full_path(file), (), form, keep), count, to)


def _fit_names(source: str, words: tuple[str, ...]) -> tuple[str, ...]:
    """The system and the task among the words after a config. A bundle has none."""
    path = full_path(source)
    is_file = path.exists() and not path.is_dir()
    is_config = path.suffix.lower() in (".yaml", ".yml") or (is_file and len(words) > 1)
    return words[:2] if is_config else ()


def _predictor(
    source: str, names: Sequence[str], task: str | None, seed: int | None, settings: Sequence[str]
) -> "BasePredictor":
    system = names[0] if names else None
    if task and names[1:] and names[1] != task:
        raise UserError(f"Both `{names[1]}` and `--task {task}` name a task. Give one.")
    task = names[1] if names[1:] else task
    return api.predictor(full_path(source), system, task, seed=seed, settings=settings)


def bundle(
    config: Config,
    *names: Annotated[str, arg("one fit (default: the best for each task)", "SYSTEM TASK")],
    settings: Settings = (),
    output: NewFolder,
    int8: Annotated[bool, arg("quantise it, and score it again")] = False,
    seed: Seed = None,
) -> None:
    """Write fitted systems as a folder that predicts without the run, JAX or PyTorch."""
    if len(names) > 2:
        raise UserError("Name one system and one task, or neither.")
    system, task = (*names, None, None)[:2]
    api.bundle(config, system, task, output, int8=int8, seed=seed, settings=settings)
    print(f"The bundle is in {full_path(output)}")


def serve(
    bundle: Annotated[str, arg("a folder that `bundle` wrote", "BUNDLE")],
    *,
    host: Annotated[str, arg("the address to listen on", "H")] = "127.0.0.1",
    port: Annotated[int, arg("the port to listen on", "N", type=_port)] = 8000,
    allow_host: Annotated[
        Sequence[str], arg("the name of a proxy or a site that may use it; may be repeated", "NAME")
    ] = (),
) -> None:
    """Answer requests to a bundle over HTTP, with a page to try it on."""
    from tasks import server
    from tasks.inference.bundle import open_bundle

    server.serve(open_bundle(full_path(bundle)), host, port, allow_host)


def fill_mask(
    model: Model,
    text: Annotated[str, arg("with [MASK] for each piece to guess", "TEXT")],
    *,
    top: Top = 5,
) -> None:
    """Show what a BERT would put in place of [MASK]."""
    import bert_flax
    from tasks.report.terminal import ranked_table

    guesses = bert_flax.fill_mask(_named(model, "export"), text, top=top)
    print("\n\n".join(ranked_table("piece", "probability", ranked) for ranked in guesses))


def tokenize(
    model: Model,
    *texts: Texts,
    against: Annotated[Sequence[str], arg("may be repeated", "MODEL")] = (),
) -> None:
    """Show how a vocabulary cuts text, beside other models'."""
    from bert_flax.interop.source import segment
    from bert_flax.settings import folder_or_hub_name
    from tasks.inference.streams import typed_texts
    from tasks.report.terminal import pieces_table

    lines = list(typed_texts(texts))
    names = (model, *against)
    cuts = {name: segment(folder_or_hub_name(_named(name, "vocab")), lines) for name in names}
    print(pieces_table(lines, cuts))


def neighbours(
    model: Annotated[str, arg("a config, a run folder, a .bin or a .vec", "MODEL")],
    words: Annotated[list[str], arg("each gets a table", "WORD", nargs="+")],
    *,
    top: Top = 10,
) -> None:
    """Show the words whose fastText vectors are nearest."""
    from classic_embeddings.fasttext.vectors import load_vectors
    from tasks.inference.streams import typed_texts
    from tasks.report.terminal import ranked_table

    vectors = load_vectors(_model(model, "fasttext/vectors.bin"))
    words = list(typed_texts(words))
    tables = (ranked_table(word, "cosine", vectors.neighbours(word, top)) for word in words)
    print("\n\n".join(tables))


def _named(text: str, inside: str) -> str:
    """As `_model`, but the text may be a hub name too."""
    is_local = full_path(text).exists() or text.lower().endswith((".yaml", ".yml"))
    return str(_model(text, inside)) if is_local else text


def _model(text: str, inside: str) -> "Path":
    """The file or folder itself, or what the run that it names has `inside`."""
    from tasks.layout import RunFolder

    path = full_path(text)
    if path.suffix.lower() in (".yaml", ".yml"):
        path = load_config(path, reads_run=False).output
    elif not RunFolder(path).checksums.exists():
        in_stage_folder = path / inside.rpartition("/")[2]
        return in_stage_folder if in_stage_folder.exists() else path
    if not (path / inside).exists():
        stage = inside.partition("/")[0]
        raise UserError(f"{path} has no {inside} yet. The `{stage}` stage of `run` builds it.")
    return path / inside


def _build(
    study: "Study", verbose: bool, stages: Sequence[str] = (), **options: Any
) -> dict[str, Any] | None:
    from tasks.report.terminal import corpus_tables, terminal_report

    with console.quietly(verbose):
        results = api.build(study, stages, **options)
        log.info("The run folder is %s", study.output)
    if "corpus" in stages:
        print(corpus_tables(study))
    if results:
        is_brief = sys.stdout.isatty() and not verbose
        print("\n" if is_brief else "", terminal_report(study, results, not is_brief), sep="")
    return results


COMMANDS: tuple[Callable[..., None], ...] = (
    run, quickstart, init, status, plan, check, export, score, predict, suggest, bundle, serve,
    fill_mask, tokenize, neighbours,
)  # fmt: skip
