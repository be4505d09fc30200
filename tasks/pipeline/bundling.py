"""Writing a fitted system as a bundle."""

import contextlib
import dataclasses
import glob
import importlib.resources
import logging
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from tasks.config import Study
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.inference import bundle
from tasks.inference.calibration import Calibration
from tasks.inference.model import CannotBundle
from tasks.layout import CARD, FitKey
from tasks.pipeline.predicting import chosen_fit, load_fit, predictor_of
from tasks.report.cards import fit_card
from tasks.report.parts import template

log = logging.getLogger(__name__)

_REQUIREMENTS = "requirements.txt"
_USUAL_INT8_LOSS = 0.3  # points on dev; a larger loss gets a warning


def write_bundle(
    study: Study, system: str, task: str, output: Path, *, seed: int | None, int8: bool
) -> None:
    """Bundle one fit into `output`. Without a `seed`, take the finished one that is best on dev."""
    try:
        reason = system in study.systems and study.systems[system].why_no_bundle()
        if reason:
            raise CannotBundle(reason)
        _check_output(output)
        _write(study, chosen_fit(study, system, task, seed), output, int8)
    except CannotBundle as error:
        message = f"`{system}` cannot be bundled: {error}."
        if study.systems[system].has_model:
            student = f"{{type: bert, teacher: {system}}}"
            message += f" Teach it to a student, `{student}`, and bundle that."
        raise UserError(message) from None


def _write(study: Study, key: FitKey, output: Path, int8: bool) -> None:
    fitted = load_fit(study, key)
    model = fitted.export()
    task = Task.open(study.folder.task(key.task))
    predictor = predictor_of(study, key, fitted, task)
    inputs, gold = zip(*task.dev, strict=True)
    precision = "int8" if int8 else "float32"

    with working_on(output), _atomic_folder(pathlib.Path(output)) as local:
        folder = Path(local)
        bundle.write_model(model, local, bundle.int8_sample(task.train) if int8 else None)
        predictions = bundle.read_model(local).decode(inputs)
        dev = task.kind.evaluate(gold, [prediction.labels for prediction in predictions])
        if int8:
            calibration = Calibration.learn(task.kind, task.labels, gold, predictions)
            predictor = dataclasses.replace(predictor, calibration=calibration)
        predictor.save(folder)
        about = {"system": key.system, "task": key.task, "seed": key.seed}
        bundle.write_manifest(folder, about | {"precision": precision, "dev": dev})

        requirements = importlib.resources.files("tasks.inference") / _REQUIREMENTS
        files.write(folder / _REQUIREMENTS, requirements.read_bytes())
        usage = template("bundle.md").render(
            kind=task.kind,
            quoted=[f'"{text}"' for text in predictor.example],
            takes_pairs=predictor.takes_pairs,
            int8=int8,
            plain_words=[task.kind.words_in_labels, *(s.plain_words for s in model.scorers)],
        )
        card = fit_card(
            study,
            key,
            usage,
            library="onnx" if model.encoder_width else "bert-flax",
            variants={"int8": dev} if int8 else {},
            model="float32",
            tags=["int8"] if int8 else [],
        )
        files.write(folder / CARD, card)
        size = sum(path.stat().st_size for path in local.iterdir())

    metric = task.kind.headlines[0]
    # From its predictions, since a blend's stored score is cross-fitted.
    stored = read_stored(study.folder.fit(key).predictions("dev"), task.kind)
    before = task.kind.headline(gold, [example.labels for example in stored])
    message = "%s: %.1f MB in %s. Its %s on dev is %.2f, and the run's is %.2f."
    log.info(message, key.stage, size / 1e6, precision, metric, dev[metric], before)
    if int8 and before - dev[metric] > _USUAL_INT8_LOSS:
        message = "int8 lowers the score on dev by %.2f. Leave out --int8 to keep the full score."
        log.warning(message, before - dev[metric])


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
