"""The `bert-flax` command. Its parser is made from the signatures in `commands.py`."""

import argparse
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from importlib import metadata
from inspect import Parameter
from typing import Any

from tasks import commands, console


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, by default the process's own. Returns the exit status."""
    command = parse(argv)
    return console.exit_status(command, resumes=command.func in (commands.run, commands.quickstart))


def parse(argv: Sequence[str] | None) -> functools.partial[None]:
    """The command's function, bound to its arguments."""
    parser = build_parser()
    namespace, rest = parser.parse_known_args(argv)
    values = vars(namespace)
    function = values.pop("command")
    arguments = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            arguments.append(values.pop(name))
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            # argparse takes these only before the first option, but people put them after it too.
            later = argparse.ArgumentParser(add_help=False)  # it knows `--`, and "- a text" too
            later.add_argument("words", nargs="*")
            strays, rest = later.parse_known_args(rest)
            arguments += [*values.pop(name), *strays.words]
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if function is commands.run:  # `--set` has swallowed any stage that follows it
        stages = [word for word in values["settings"][1:] if word.isalpha()]
        values["settings"] = [word for word in values["settings"] if word not in stages]
        arguments += stages
    return functools.partial(function, *arguments, **values)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bert-flax", description="Give your language its own BERT.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("bert-flax"))
    parsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for function in commands.COMMANDS:
        name = function.__name__.replace("_", "-")
        summary = function.__doc__
        own = parsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(command=function)
        for parameter in inspect.signature(function).parameters.values():
            _add(parameter, own.add_argument)
    return parser


def _add(parameter: Parameter, add_argument: Callable[..., object]) -> None:
    """A keyword-only parameter is an option, and any other is a positional argument."""
    value_type, declared = typing.get_args(parameter.annotation)
    options: dict[str, Any] = {}
    if parameter.kind is Parameter.VAR_POSITIONAL:
        options |= {"nargs": "*", "default": []}
    if parameter.kind is not Parameter.KEYWORD_ONLY:
        add_argument(parameter.name, **options | declared)
        return
    options["dest"] = parameter.name
    default = parameter.default
    if default is Parameter.empty:
        options["required"] = True
    elif value_type is bool:
        options["action"] = "store_true"
    elif default == ():
        options |= {"action": "append", "default": []}
    else:
        options["default"] = default
    options |= declared
    if options.get("default"):
        options["help"] = f"{options['help']} (default: %(default)s)"
    add_argument(options.pop("flag", f"--{parameter.name.replace('_', '-')}"), **options)
