"""What a program may rely on: commands, flags, config keys and exported names.

No default is part of it.

A release is recorded from its own checkout, and the record is never made again:

    PYTHONPATH=. python tests/interface.py > tests/stored/interface-VERSION.json
"""

import configparser
import importlib
import inspect
import json
import pathlib
import re

import tasks.cli

ROOT = pathlib.Path(tasks.__file__).parent.parent


def commands():
    for name, parser in tasks.cli.build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"{name} {flag}: takes {action.nargs}"
                yield from (f"{name} {flag} {choice}" for choice in action.choices or ())
                if not action.required:
                    yield f"{name} {flag} may be left out"
    for script in (ROOT / "scripts/tpu").glob("*.sh"):
        flags = re.findall(r"^\s*(--[a-z-]+)[ )]", script.read_text(), re.MULTILINE)
        yield from (" ".join(filter(None, (script.name, flag))) for flag in ["", *flags])


def keys(schema, definitions, key=""):
    """Every key, and each type and word that it takes."""
    if "$ref" in schema:
        yield from keys(definitions[schema["$ref"].rpartition("/")[2]], definitions, key)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from keys(choice, definitions, key)
    for word in (*schema.get("enum", ()), *filter(None, [schema.get("const")])):
        yield f"{key}: {word}"
    types = schema.get("type", [])
    yield from (f"{key} takes {one}" for one in ([types] if isinstance(types, str) else types))
    properties = schema.get("properties", {})
    if system := properties.get("type", {}).get("anyOf", [{}])[0].get("const"):
        key = f"{key}({system})"
    for name, inner in properties.items():
        if name not in schema.get("required", ()):
            yield f"{key}.{name} may be left out"
        yield from keys(inner, definitions, f"{key}.{name}")
    named = (schema.get("items"), schema.get("additionalProperties"))
    for inner in (*named, *schema.get("patternProperties", {}).values()):
        if isinstance(inner, dict):
            yield from keys(inner, definitions, f"{key}.*")


def exported():
    for package in ("bert_flax", "classic_embeddings", "tasks"):
        module = importlib.import_module(package)
        for name in module.__all__:
            yield f"{package}.{name}"
            if inspect.isfunction(function := getattr(module, name)):
                for place, one in enumerate(inspect.signature(function).parameters.values()):
                    where = one.kind.name if one.kind is one.KEYWORD_ONLY else place
                    yield f"{package}.{name} takes {one.name} at {where}"
                    if one.default is not one.empty:
                        yield f"{package}.{name} may leave out {one.name}"
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    yield from (f"the extra {name}" for name in setup["options.extras_require"])


def interface():
    schema = json.loads((ROOT / "docs/config.schema.json").read_text())
    return sorted({*commands(), *keys(schema, schema["$defs"]), *exported()})


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))
