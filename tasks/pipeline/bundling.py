"""Writing one fitted system as a bundle, or the best for each task."""

import collections
import contextlib
import glob
import importlib.resources
import logging
import os
import pathlib
import shutil
import statistics
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from tasks.config import Study
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.inference import bundle
from tasks.inference.annotation import labelling_config
from tasks.inference.model import CannotBundle, Store
from tasks.inference.wheel import write_wheel
from tasks.layout import CARD, FitKey
from tasks.pipeline.predicting import chosen_fit, load_fit, predictor_of
from tasks.report.cards import fit_card
from tasks.report.parts import template
from tasks.report.results import dev_score, rank, read_cost, read_scores

log = logging.getLogger(__name__)

_REQUIREMENTS = "requirements.txt"
_USUAL_INT8_LOSS = 0.3  # points on dev; a larger loss gets a warning


class _Written(NamedTuple):
    """One task's part of a bundle."""

    key: FitKey
    dev: dict[str, float]
    usage: dict[str, Any]  # for its card


def ranked_systems(study: Study, task: str) -> list[str]:
    """The fitted systems that have a model, in the order in which the report recommends them."""
    metric = study.tasks[task].kind.headlines[0]
    rows: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    for name, system in study.systems.items():
        for seed in study.seeds_of(system) if task in study.tasks_of(system) else ():
            with contextlib.suppress(FileNotFoundError):
                rows[name] += [read_scores(study, FitKey(name, task, seed))]
    rivals = [row for own in rows.values() for row in own]

    def place(name: str) -> tuple[float, ...]:
        score = statistics.mean(dev_score(row, metric, rivals) for row in rows[name])
        return rank(score, not study.systems[name].can_collapse, read_cost(study, name, task))

    able = (name for name in rows if rows[name] and study.systems[name].has_model)
    return sorted(able, key=place)


def write_bundle(
    study: Study, system: str, task: str, output: Path, *, seed: int | None, int8: bool
) -> None:
    """Bundle one fit into `output`. Without a `seed`, take the finished one that is best on dev."""
    try:
        reason = system in study.systems and study.systems[system].why_no_bundle()
        if reason:
            raise CannotBundle(reason)
        _check_output(output)
        _write(study, [chosen_fit(study, system, task, seed)], output, int8)
    except CannotBundle as error:
        message = f"`{system}` cannot be bundled: {error}."
        if study.systems[system].has_model:
            student = f"{{type: bert, teacher: {system}}}"
            message += f" Teach it to a student, `{student}`, and bundle that."
        raise UserError(message) from None


def write_best(study: Study, output: Path, *, int8: bool) -> None:
    """Bundle each task's recommended system, or the next if that one cannot be bundled."""
    _check_output(output)
    keys = [_best_fit(study, task) for task in study.tasks]
    if not keys:
        raise UserError("The config has no `tasks`, so there is nothing to bundle.")
    try:
        _write(study, keys, output, int8)
    except CannotBundle as error:
        raise UserError(f"A system cannot be bundled: {error}. Name another, and a task.") from None


def _best_fit(study: Study, task: str) -> FitKey:
    ranked = ranked_systems(study, task)
    for name, rival in study.systems.items():
        can_win = task in study.tasks_of(rival) and rival.has_model and not rival.why_no_bundle()
        if ranked and can_win and name not in ranked:
            raise UserError(
                f"`{name}` is not fitted to `{task}` yet, and may be the best. `bert-flax run` "
                "fits it. To bundle a system that is ready, name it and its task."
            )
    for system in ranked:
        key = chosen_fit(study, system, task, None)
        stages = read_scores(study, key)["details"].get("fits", ())
        names = [system, *(fit.system for fit in map(FitKey.of, stages) if fit)]
        unable = next((name for name in names if study.systems[name].why_no_bundle()), None)
        if not unable:
            return key
        reason = study.systems[unable].why_no_bundle()
        message = "`%s` is passed over for `%s`, since `%s` cannot be bundled: %s."
        log.warning(message, system, task, unable, reason)
    raise UserError(
        f"`{task}` has no fitted system that can be bundled. `bert-flax run` fits them."
    )


def _write(study: Study, keys: Sequence[FitKey], output: Path, int8: bool) -> None:
    precision = "int8" if int8 else "float32"
    has_several = len(keys) > 1
    with working_on(output), _atomic_folder(pathlib.Path(output)) as root:
        folders = [bundle.task_folder(root, key.task) if has_several else root for key in keys]
        stores = (Store(folder, root=root, shares=has_several) for folder in folders)
        parts = [
            _write_fit(study, key, store, int8) for key, store in zip(keys, stores, strict=True)
        ]
        fits = [
            {"system": key.system, "task": key.task, "seed": key.seed, "dev": dev}
            for key, dev, _ in parts
        ]
        about = {"tasks": fits} if has_several else fits[0]
        bundle.write_manifest(Path(root), about | {"precision": precision})

        requirements = (importlib.resources.files("tasks.inference") / _REQUIREMENTS).read_text()
        (root / _REQUIREMENTS).write_text(requirements)
        wheel = write_wheel(root, requirements)
        files.write(Path(root / "Dockerfile"), template("Dockerfile").render(wheel=wheel))
        for part, folder in zip(parts, folders, strict=True):
            _write_papers(study, part, Path(folder), wheel, has_several)
        if has_several:
            scores = {key: read_scores(study, key) for key in keys}
            page = template("tasks.md").render(study=study, scores=scores, wheel=wheel, int8=int8)
            files.write(Path(root / CARD), page)
        size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    log.info("The bundle takes %.1f MB in %s.", size / 1e6, precision)


def _write_fit(study: Study, key: FitKey, store: Store, int8: bool) -> _Written:
    fitted = load_fit(study, key)
    model = fitted.export()
    task = Task.open(study.folder.task(key.task))
    predictor = predictor_of(study, key, fitted, task)
    store.folder.mkdir(parents=True, exist_ok=True)
    bundle.write_model(model, store, bundle.int8_sample(task.train) if int8 else None)
    predictor.save(Path(store.folder))
    usage = {
        "kind": task.kind,
        "quoted": [f'"{text}"' for text in predictor.example],
        "takes_pairs": predictor.takes_pairs,
        "int8": int8,
        "has_names": bool(predictor.names),
        "has_encoder": bool(model.encoder_width),
        "plain_words": [task.kind.words_in_labels, *(s.plain_words for s in model.scorers)],
        "labelling": labelling_config(predictor),
    }
    del fitted, model, predictor  # the bundle's own copy is about to be loaded

    inputs, gold = zip(*task.dev, strict=True)
    predictions = bundle.read_model(store).decode(inputs)
    dev = task.kind.evaluate(gold, [prediction.labels for prediction in predictions])
    metric = task.kind.headlines[0]
    # From its predictions, since a blend's stored score is cross-fitted.
    stored = read_stored(study.folder.fit(key).predictions("dev"), task.kind)
    before = task.kind.headline(gold, [example.labels for example in stored])
    message = "%s: on the %d dev items alone, its %s is %.2f in the bundle and %.2f in the run."
    log.info(message, key.stage, len(gold), metric, dev[metric], before)
    if int8 and before - dev[metric] > _USUAL_INT8_LOSS:
        message = "int8 lowers the score on dev by %.2f. Leave out --int8 to keep the full score."
        log.warning(message, before - dev[metric])
    return _Written(key, dev, usage)


def _write_papers(
    study: Study, part: _Written, folder: Path, wheel: str, has_several: bool
) -> None:
    """The files that are for people, who may edit them."""
    key, dev, usage = part
    int8 = usage["int8"]
    card = fit_card(
        study,
        key,
        template("bundle.md").render(usage, wheel=wheel, task=key.task if has_several else None),
        library="onnx" if usage["has_encoder"] else "bert-flax",
        variants={"int8": dev} if int8 else {},
        model="float32",
        tags=["int8"] if int8 else [],
    )
    files.write(folder / CARD, card)
    if usage["labelling"]:
        files.write(folder / "label-studio.xml", f"{usage['labelling']}\n")


def _check_output(output: Path) -> None:
    """Require a new or empty local folder. Hidden files, such as `.git`, do not count."""
    if files.is_remote(output):
        raise UserError(f"{output}: a bundle is written to a local disk. Upload it afterwards.")
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. Give a new or empty folder.")
    if output.exists() and any(not name.startswith(".") for name in os.listdir(output)):
        raise UserError(f"{output} is not empty. Give a new or empty folder.")


@contextlib.contextmanager
def _atomic_folder(output: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yield a hidden folder to write in, and move its files to `output` once all are written."""
    is_new = not output.exists()
    parent = output.parent if is_new else output
    prefix = f".{output.name}" if is_new else ".bundle"
    partial = parent / f"{prefix}.{uuid.uuid4().hex}.partial"  # in a container, PIDs repeat
    try:
        partial.mkdir(parents=True)
        yield partial
        _check_output(Path(output))
        if is_new:
            partial.rename(output)
        else:  # the folder must stay: it may be a mount, or a shell's working directory
            for path in sorted(partial.iterdir(), key=lambda path: path.name == bundle.FILE):
                path.rename(output / path.name)
    except OSError as error:
        if str(error.filename).startswith(str(partial)):
            error.filename = str(output)
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    for abandoned in parent.glob(f"{glob.escape(prefix)}.{'[0-9a-f]' * 32}.partial"):
        shutil.rmtree(abandoned, ignore_errors=True)  # a killed command left it
