"""The `bert-flax` command: its arguments."""

import argparse
import contextlib
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from tasks import commands, console
from tasks.kinds import KINDS

_FORMS = ("jsonl", "conll", "conllu", "csv")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    resumes = arguments.command in (commands.run, commands.quickstart)
    return console.exit_status(lambda: arguments.command(arguments), resumes=resumes)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bert-flax", description="Give your language its own BERT.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("bert-flax"))
    parsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(function: Any, *, config: bool = False) -> argparse.ArgumentParser:
        name, summary = function.__name__.replace("_", "-"), function.__doc__
        sub = parsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=function)
        if config:
            sub.add_argument("config", metavar="CONFIG", help="a YAML file")
            _add_set(sub)
        return sub

    run = command(commands.run, config=True)
    stages = "corpus, vocab, bert, export, fasttext, flair, evaluate or report (default: all)"
    run.add_argument("stages", metavar="STAGE", nargs="*", default=[], help=stages)
    run.add_argument("--until-step", metavar="N", type=_positive, help="pause pre-training there")
    run.add_argument("--force", action="store_true", help="move stale output to old/ and rebuild")
    run.add_argument("--check", action="store_true", help="first rehearse, as `check` does")

    quickstart = command(commands.quickstart)
    quickstart.add_argument(
        "--output", metavar="DIR", default="runs/quickstart", help="default: %(default)s"
    )

    for sub in (run, quickstart):
        sub.add_argument("--verbose", action="store_true", help="show all that goes into run.log")

    init = command(commands.init)
    init.add_argument("text", metavar="TEXT", nargs="+", help="a file, a folder or a quoted glob")
    init.add_argument("--language", metavar="CODE", required=True, help="ISO 639, such as eu")
    init.add_argument(
        "--task",
        metavar="NAME=FOLDER",
        action="append",
        default=[],
        help="a folder with train, dev and test files; NAME:KIND=FOLDER says their kind too",
    )
    init.add_argument(
        "--hours",
        metavar="H",
        type=_hours,
        help="how long the whole run should take (default: at most 4 on a CPU, and 48 otherwise)",
    )
    init.add_argument("--tpu", metavar="TYPE", help="size it for this TPU, not for this machine")
    init.add_argument(
        "--output", metavar="PATH", help="the run folder; gs://... for --tpu (default: runs/CODE)"
    )
    init.add_argument(
        "--recipe",
        type=str.lower,
        choices=("auto", "adapt", "fast", "paper"),
        default="auto",
        help="continue a public model, or train from scratch (default: %(default)s)",
    )
    init.add_argument("--encoding", default="utf-8", help="of the text (default: %(default)s)")
    init.add_argument(
        "--format", metavar="NAME", help="such as text, csv or jsonl (default: each file's own)"
    )
    init.add_argument(
        "--field",
        metavar="NAME",
        action="append",
        help="the field or column with the text, by name or number from 1; may be repeated",
    )
    init.add_argument(
        "--documents", choices=("blank-line", "line", "file"), help="what ends one in plain text"
    )
    init.add_argument("--split", metavar="NAME", help="of a TensorFlow Datasets set")

    command(commands.status, config=True)

    plan = command(commands.plan, config=True)
    plan.add_argument("--tpu", metavar="TYPE", help="such as v2-8, v3-8 or v6e-8")
    plan.add_argument(
        "--utilisation",
        metavar="SHARE",
        type=float,
        default=0.4,
        help="the share of a TPU's peak FLOP/s that the hours assume (default: %(default)s)",
    )
    plan.add_argument("--json", action="store_true", help="print JSON")

    check = command(commands.check, config=True)
    check.add_argument("--until-step", metavar="N", type=_positive, help="as for `run`")
    only = check.add_mutually_exclusive_group()
    only.add_argument("--tpu", metavar="TYPE", help="check only what can be known before renting")
    only.add_argument("--json", action="store_true", help="print JSON, as for a bug report")

    export = command(commands.export, config=True)
    export.add_argument("--output", metavar="DIR", required=True, help="a new or empty folder")
    export.add_argument("--step", metavar="N", type=_positive, help="default: the newest")

    score = command(commands.score)
    score.add_argument("gold", metavar="GOLD")
    score.add_argument("predicted", metavar="PREDICTED")
    score.add_argument("--kind", choices=KINDS, required=True)
    score.add_argument(
        "--by-position", action="store_true", help="score even where the words or texts differ"
    )
    score.add_argument("--json", action="store_true", help="print JSON")

    predict = command(commands.predict)
    predict.usage = "%(prog)s (BUNDLE | CONFIG SYSTEM TASK) [TEXT ...] [options]"
    predict.add_argument(
        "config", metavar="BUNDLE | CONFIG", help="a bundle, or a YAML file with SYSTEM and TASK"
    )
    predict.add_argument("text", metavar="TEXT", nargs="*", help="default: standard input")
    predict.add_argument("--file", help="a text on each line, or a task file")
    predict.add_argument(
        "--from",
        dest="form",
        type=str.lower,
        choices=("text", *_FORMS),
        help="the input's form (default: what the file's name says, or else text)",
    )
    predict.add_argument(
        "--to", type=str.lower, choices=_FORMS, default="jsonl", help="default: %(default)s"
    )
    predict.add_argument("--seed", metavar="N", type=int, help="default: the best on dev")
    _add_set(predict)

    bundle = command(commands.bundle, config=True)
    bundle.add_argument("system", metavar="SYSTEM")
    bundle.add_argument("task", metavar="TASK")
    bundle.add_argument("--output", metavar="DIR", required=True, help="a new or empty folder")
    bundle.add_argument("--int8", action="store_true", help="quantise it, and score it again")
    bundle.add_argument("--seed", metavar="N", type=int, help="default: the best on dev")

    serve = command(commands.serve)
    serve.add_argument("bundle", metavar="BUNDLE", help="a folder that `bundle` wrote")
    serve.add_argument("--host", metavar="H", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", metavar="N", type=_port, default=8000, help="default: 8000")
    serve.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="the name of a proxy or a site that may use it; may be repeated",
    )

    fill = command(commands.fill_mask)
    fill.add_argument("model", metavar="MODEL", help="a config, a folder or a hub name")
    fill.add_argument("text", metavar="TEXT", help="with [MASK] for each piece to guess")
    fill.add_argument("--top", metavar="N", type=_positive, default=5, help="default: 5")

    tokenize = command(commands.tokenize)
    tokenize.add_argument("model", metavar="MODEL", help="a config, a folder or a hub name")
    tokenize.add_argument("text", metavar="TEXT", nargs="*", help="default: standard input")
    tokenize.add_argument(
        "--against", metavar="MODEL", action="append", default=[], help="may be repeated"
    )

    neighbours = command(commands.neighbours)
    neighbours.add_argument(
        "model", metavar="MODEL", help="a config, a run folder, a .bin or a .vec"
    )
    neighbours.add_argument("words", metavar="WORD", nargs="+")
    neighbours.add_argument("--top", metavar="N", type=_positive, default=10, help="default: 10")

    # argparse takes stages only straight after CONFIG, but people put them after options too.
    arguments, rest = parser.parse_known_args(argv)
    if arguments.command is commands.run and not any(word.startswith("-") for word in rest):
        strays = [word for word in arguments.set[1:] if word.isalpha()]
        arguments.set = [word for word in arguments.set if word not in strays]
        arguments.stages, rest = [*arguments.stages, *strays, *rest], []
    if arguments.command in (commands.tokenize, commands.predict):
        later = argparse.ArgumentParser(add_help=False)  # it knows `--`, and "- a text" too
        later.add_argument("text", nargs="*")
        found, rest = later.parse_known_args(rest)
        arguments.text = [*arguments.text, *found.text]
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="extend",
        nargs="+",
        default=[],
        help="change a setting, as in bert.batch_size=32",
    )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not `{text}`")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not `{text}`")
    return int(text)


def _hours(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 10_000:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of hours, such as 2 or 0.5, not `{text}`")
