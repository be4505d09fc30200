"""From YAML files and `--set` to a checked config."""

import io
import re
from collections.abc import Sequence
from typing import Any

import pydantic
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.pretraining.config import PRESETS, BertConfig
from bert_flax.settings import Written, resolve
from tasks.config import Study
from tasks.pipeline.recorded_defaults import with_recorded_values

MAX_BYTES = 1_000_000
MAX_DEPTH = 16  # of nested keys, and of files that extend each other
_DEEPEST_KEY = 4
# Keys that a recipe sets and that can be off. For these, `null` means off in any file.
_SWITCHES = ("local_attention", "decay_steps", "sampled_pieces")


def load_study(path: Path, overrides: Sequence[str] = (), *, reads_run: bool = True) -> Study:
    """With `reads_run`, keys that are not set take the values that the run folder has recorded."""
    tree = _read(path, ())
    for override in overrides:
        tree = _apply(tree, override)
    try:
        settings = _without_nulls(tree)
        return with_recorded_values(settings) if reads_run else Study.model_validate(settings)
    except pydantic.ValidationError as error:
        raise UserError(_explain(error.errors()[0], tree, path)) from None


def _read(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if path in extending or len(extending) > MAX_DEPTH:
        raise UserError(f"{extending[-1]}: `extends` goes round in a circle, back to {path}.")
    if path.exists() and files.size(path) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a config.")
    tree = _parse("\n".join(line for _, line in text.lines(path)), str(path), path.parent)
    if not isinstance(tree, dict):
        raise UserError(f"{path}: a config is made of `key: value` lines, and this has none.")
    parent = tree.pop("extends", None)
    if parent is None:
        return tree
    try:
        return _merge(_read(resolve(parent), (*extending, path)), tree)
    except ValueError as error:
        raise UserError(f"{path}: extends: {error}.") from None


def _parse(source: str, name: str, folder: Path | None) -> Any:
    """YAML 1.2, in which `no` is Norwegian and 1e-4 a number. Strings remember their origin."""

    def string(_: SafeConstructor, node: Any) -> Written:
        written = Written(node.value)
        written.folder = folder or Path(".")
        written.place = f"{name}:{node.start_mark.line + 1}" if folder else name
        return written

    def null(constructor: SafeConstructor, node: Any) -> Written | None:
        # A bare `bert:` could mean the defaults or no BERT, so only an explicit `null` removes a
        # key.
        return None if node.value else string(constructor, node)

    class Constructor(SafeConstructor):
        pass

    Constructor.add_constructor("tag:yaml.org,2002:str", string)
    Constructor.add_constructor("tag:yaml.org,2002:timestamp", string)  # a folder named by date
    Constructor.add_constructor("tag:yaml.org,2002:null", null)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        return yaml.load(io.StringIO(source))
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", error)
        place = f"{name}:{mark.line + 1}" if mark and folder else name
        raise UserError(f"{place}: not valid YAML: {str(problem).splitlines()[0][:200]}.") from None


def _merge(base: Any, change: Any, depth: int = _DEEPEST_KEY) -> Any:
    """Sections merge key by key, `null` removes a value, and anything else replaces it."""
    if not (isinstance(base, dict) and isinstance(change, dict) and depth):
        return change
    merged = base | {key: _merge(base.get(key), value, depth - 1) for key, value in change.items()}
    for key, value in change.items():
        if value is None and base.get(key) is not None and key not in _SWITCHES:
            del merged[key]
    latest = {key: key for key in change}  # equal keys, but each remembers its own place
    return {latest.get(key, key): value for key, value in merged.items()}


def _apply(tree: Any, override: str) -> Any:
    key, equals, value = override.partition("=")
    steps = re.findall(r"[^.\[\]\s]+", key)
    if not (equals and 0 < len(steps) <= MAX_DEPTH):
        raise UserError(f"--set {override}: expected KEY=VALUE, as in bert.batch_size=32.")

    def changed(node: Any, steps: list[str]) -> Any:
        if not steps:
            return _merge(node, _parse(value, f"--set {key}", None))
        step, *rest = steps
        if isinstance(node, list):
            if not (step.isdecimal() and int(step) < len(node)):
                raise UserError(f"--set {key}: `{step}` must be a number below {len(node)}.")
            return [changed(x, rest) if i == int(step) else x for i, x in enumerate(node)]
        name = Written(step)
        name.place = "--set"
        section = node if isinstance(node, dict) else {}
        return _merge(section, {name: changed(section.get(step), rest)}, depth=1)

    # The default phases are in no file, but `plan` suggests settings inside them, so add them
    # first.
    if steps[:2] == ["bert", "phases"] and isinstance(bert := tree.get("bert"), dict):
        phases = [phase.model_dump(exclude_defaults=True) for phase in BertConfig().phases]
        phases = PRESETS.get(str(bert.get("recipe")), {}).get("phases", phases)
        tree = {**tree, "bert": {"phases": phases, **bert}}
    return changed(tree, steps)


def _without_nulls(node: Any, path: tuple[Any, ...] = ()) -> Any:
    """Drop each `null` that had nothing to remove, unless it may switch off a recipe's value."""
    if not isinstance(node, dict) or len(path) == _DEEPEST_KEY:
        return node
    is_encoder = len(path) == 2 and path[0] == "systems" and node.get("type") == "bert"
    has_recipe = is_encoder or path[:1] == ("bert",)
    return {
        key: _without_nulls(value, (*path, key))
        for key, value in node.items()
        if value is not None or has_recipe
    }


def _explain(error: Any, tree: Any, path: Path) -> str:
    steps = [str(step) for step in error["loc"] if step != "[key]"]
    place = str(path)
    node = tree
    for step in steps:
        if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict) and step in node:
            place = getattr(next(key for key in node if key == step), "place", place)
            node = node[step]
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        problem = "this key is required"
    else:
        wanted = _WORDING.get(error["type"]) or error["msg"].replace("Input should be", "expected")
        problem = f"{wanted}, but found {_briefly(error['input'])}"
    return f"{place}: {'.'.join(steps)}: {problem}{'' if problem[-1] in '.?' else '.'}"


def _briefly(value: Any) -> str:
    if isinstance(value, dict | list):  # YAML aliases can make these huge, so are not printed
        return "keys and values" if isinstance(value, dict) else f"a list of {len(value)}"
    return "nothing" if value == "" else f"`{str(value)[:40]}`"


_WORDING = {
    "model_type": "expected keys and values ({} for the defaults)",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "too_short": "expected at least one entry",
}
