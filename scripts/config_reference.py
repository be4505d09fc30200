"""Print docs/config-keys.md from the config classes.

python scripts/config_reference.py > docs/config-keys.md
"""

import typing

from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_json

from bert_flax.settings import Settings

# Before the config classes are made. Reading their docstrings would slow every other command.
Settings.model_config["use_attribute_docstrings"] = True

from tasks.config import SYSTEMS, Study  # noqa: E402
from tasks.systems.recurrent import RecurrentSystem  # noqa: E402
from tasks.systems.system import System  # noqa: E402

INTRODUCTION = """\
# Config keys

Generated from the config classes by `scripts/config_reference.py`.
[Running](running.md#the-config) explains files, paths, `--set` and the schema for editors."""


def inner_section(annotation):
    """The config class inside a field's type, and the step that leads to one of them."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation, ""
    step = {tuple: ".N", dict: ".NAME"}.get(typing.get_origin(annotation), "")
    for argument in typing.get_args(annotation):
        if found := inner_section(argument):
            return found[0], step
    return None


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for argument in typing.get_args(annotation) for choice in choices(argument)]


def table(fields):
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in fields.items():
        if any(isinstance(mark, SkipJsonSchema) for mark in field.metadata):  # recorded, but no key
            continue
        meaning = " ".join((field.description or "").split())
        if len(options := choices(field.annotation)) > 1 and f"`{options[-1]}`" not in meaning:
            meaning = f"One of {', '.join(f'`{option}`' for option in options)}. {meaning}"
        default = "required" if field.is_required() else to_json(field.default).decode().strip('"')
        default = "" if inner_section(field.annotation) else default.replace("null", "")
        rows.append(f"| `{name}` | {default} | {meaning.strip()} |")
    return "\n".join(rows)


def describe(section, prefix, title):
    inner = {name: inner_section(field.annotation) for name, field in section.model_fields.items()}
    yield f"## {title}"
    if prefix and section.__doc__:
        yield section.__doc__
    yield table({name: field for name, field in section.model_fields.items() if not inner[name]})
    for name, found in inner.items():
        if found and found[0] is not System:
            key = f"{prefix}{name}{found[1]}"
            yield from describe(found[0], f"{key}.", f"`{key}`")


def describe_systems():
    def added_fields(system, *bases):
        inherited = {"type", *(name for base in bases for name in base.model_fields)}
        return {name: field for name, field in system.model_fields.items() if name not in inherited}

    def listing(kinds):
        return ", ".join(f"`{kind}`" for kind in kinds)

    recurrent = [kind for kind, system in SYSTEMS.items() if issubclass(system, RecurrentSystem)]
    yield from ("## `systems.NAME`", f"`type` is one of {listing(SYSTEMS)}. Every system takes:")
    yield table(added_fields(System))
    yield from (f"### {listing(recurrent)}", table(added_fields(RecurrentSystem, System)))
    for kind, system in SYSTEMS.items():
        if fields := added_fields(system, RecurrentSystem if kind in recurrent else System):
            yield from (f"### `{kind}`", table(fields))


if __name__ == "__main__":
    print(INTRODUCTION, *describe(Study, "", "Top level"), *describe_systems(), sep="\n\n")
