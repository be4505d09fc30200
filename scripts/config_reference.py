"""Print docs/config-keys.md from the config classes.

python scripts/config_reference.py > docs/config-keys.md
"""

import typing

from pydantic_core import to_json

from bert_flax.settings import Settings
from tasks.study.config import SYSTEMS, Study
from tasks.systems.system import System

INTRODUCTION = """\
# Config keys

Generated from the config classes by `scripts/config_reference.py`. The defaults are the paper's.
[Running](running.md) explains files, paths and `--set`."""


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


def describe(section, prefix, title):
    rows, inner = [], []
    for name, field in section.model_fields.items():
        meaning = " ".join((field.description or "").split())
        if found := inner_section(field.annotation):
            inner.append((found[0], f"{prefix}{name}{found[1]}"))
            continue
        if len(options := choices(field.annotation)) > 1 and f"`{options[-1]}`" not in meaning:
            meaning = f"One of {', '.join(f'`{option}`' for option in options)}. {meaning}"
        default = "required" if field.is_required() else to_json(field.default).decode().strip('"')
        rows.append(f"| `{name}` | {default.replace('null', '')} | {meaning.strip()} |")

    yield f"## {title}"
    if prefix and section.__doc__:
        yield section.__doc__
    yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])
    for config, key in inner:
        if config is System:
            for kind, system in SYSTEMS.items():
                yield from describe(system, f"{key}.", f"`{key}` with `type: {kind}`")
        else:
            yield from describe(config, f"{key}.", f"`{key}`")


if __name__ == "__main__":
    print(INTRODUCTION, *describe(Study, "", "Top level"), sep="\n\n")
