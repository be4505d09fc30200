"""The `bert-flax` command: parsing and printing. Each command imports its own code."""

import argparse
import dataclasses
import json
import logging
import signal
import sys
from collections.abc import Sequence
from importlib import metadata, resources
from typing import TYPE_CHECKING, Any, get_args

from bert_flax.errors import UserError
from tasks import console
from tasks.datasets.example import Kind

if TYPE_CHECKING:
    from bert_flax.files import Path
    from tasks.study.config import Study


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    try:
        with console.showing_progress(), console.stopping_on_sigterm():
            arguments.command(arguments)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a full disk, say: no mistake of the user's, and none of ours
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bert-flax", description="Give your language its own BERT.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("bert-flax"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(function: Any, *, config: bool = False) -> argparse.ArgumentParser:
        name, summary = function.__name__.lstrip("_"), function.__doc__
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=function)
        if config:
            sub.add_argument("config", metavar="CONFIG", help="a YAML file")
            sub.add_argument(
                "--set",
                metavar="KEY=VALUE",
                action="extend",
                nargs="+",
                default=[],
                help="change a setting, as in bert.batch_size=32",
            )
        return sub

    run = command(_run, config=True)
    stages = "corpus, vocab, bert, export or evaluate, with what it needs (default: all)"
    run.add_argument("stages", metavar="STAGE", nargs="*", default=[], help=stages)
    run.add_argument("--until-step", metavar="N", type=_positive, help="pause pre-training there")
    run.add_argument("--force", action="store_true", help="move stale output to old/ and rebuild")

    quickstart = command(_quickstart)
    quickstart.add_argument(
        "--output", metavar="DIR", default="runs/quickstart", help="default: %(default)s"
    )

    command(_status, config=True)

    plan = command(_plan, config=True)
    plan.add_argument("--tpu", metavar="TYPE", required=True, help="such as v2-8, v3-8 or v6e-8")
    plan.add_argument(
        "--utilisation",
        metavar="SHARE",
        type=float,
        default=0.4,
        help="the share of peak FLOP/s that the hours assume (default: %(default)s)",
    )
    plan.add_argument("--json", action="store_true", help="print JSON")

    export = command(_export, config=True)
    export.add_argument("--output", metavar="DIR", required=True, help="a new or empty folder")
    export.add_argument("--step", metavar="N", type=_positive, help="default: the newest")

    score = command(_score)
    score.add_argument("gold", metavar="GOLD")
    score.add_argument("predicted", metavar="PREDICTED")
    score.add_argument("--kind", choices=get_args(Kind), required=True)
    score.add_argument("--json", action="store_true", help="print JSON")

    # argparse takes stages only straight after CONFIG, but people put them after options too.
    arguments, rest = parser.parse_known_args(argv)
    if arguments.command is _run and not any(word.startswith("-") for word in rest):
        strays = [word for word in arguments.set[1:] if word.isalpha()]
        arguments.set = [word for word in arguments.set if word not in strays]
        arguments.stages, rest = [*arguments.stages, *strays, *rest], []
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _run(arguments: argparse.Namespace) -> None:
    """Build what a config describes, skipping what is done."""
    _build(_study(arguments), arguments.stages, until=arguments.until_step, force=arguments.force)


def _quickstart(arguments: argparse.Namespace) -> None:
    """Run every stage on the small bundled sample, offline."""
    from tasks.study.loading import load_study

    config = _path(str(resources.files("tasks") / "sample" / "quickstart.yaml"))
    _build(load_study(config, [f"output={json.dumps(arguments.output, ensure_ascii=False)}"]))


def _status(arguments: argparse.Namespace) -> None:
    """Show what is done, running, stale or missing."""
    from tasks.report.terminal import status_table
    from tasks.study.run import study_status

    print(status_table(study_status(_study(arguments))))


def _plan(arguments: argparse.Namespace) -> None:
    """Compile for a TPU that is not attached: fit, FLOPs, time."""
    from bert_flax.training.plan import absent_tpu, plan_phase
    from tasks.report.terminal import plan_table

    study, share = _study(arguments), arguments.utilisation
    if not (study.bert and study.vocab):
        raise UserError(f"{arguments.config} has no `bert` section to plan for.")
    if not 0 < share <= 1:
        raise UserError("--utilisation: expected a share between 0 and 1, such as 0.4.")
    mesh = absent_tpu(arguments.tpu)
    phases = [
        plan_phase(study.bert, study.vocab.size, p, mesh, share) for p in study.bert.schedule()
    ]
    plan = {
        "tpu": arguments.tpu,
        "cores": mesh.size,
        "utilisation": share,
        "phases": [dataclasses.asdict(phase) for phase in phases],
    }
    print(json.dumps(plan, indent=2) if arguments.json else plan_table(plan))


def _export(arguments: argparse.Namespace) -> None:
    """Write any kept checkpoint as a transformers folder."""
    import jax

    from tasks.study.pretraining import export_checkpoint

    jax.config.update("jax_platforms", "cpu")  # the accelerator may be busy training
    folder = _path(arguments.output)
    step = export_checkpoint(_study(arguments), arguments.step, folder)
    print(f"Step {step} is exported to {folder}")


def _score(arguments: argparse.Namespace) -> None:
    """Score a file of predictions against a gold file."""
    from tasks.report.terminal import scores_table
    from tasks.scoring.compare import score_files

    scores = score_files(_path(arguments.gold), _path(arguments.predicted), arguments.kind)
    print(json.dumps(scores) if arguments.json else scores_table(scores))


def _build(study: "Study", stages: Sequence[str] = (), **options: Any) -> None:
    from tasks.report.terminal import results_table
    from tasks.study.run import run_study

    results = run_study(study, stages, **options)
    logging.getLogger(__name__).info("The run folder is %s", study.output)
    if results:
        print(results_table(results))


def _study(arguments: argparse.Namespace) -> "Study":
    from tasks.study.loading import load_study

    return load_study(_path(arguments.config), arguments.set)


def _path(text: str) -> "Path":
    from bert_flax.settings import resolve

    try:
        return resolve(text)
    except ValueError as error:
        raise UserError(f"`{text}`: {error}.") from None


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not `{text}`")
    return int(text)
