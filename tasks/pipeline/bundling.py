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
from typing import cast

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from tasks.config import Study
from tasks.data.task import Task
from tasks.inference import manifest
from tasks.inference import manifest as extra
from tasks.inference.bundle import load_model
from tasks.inference.calibration import Calibration
from tasks.inference.predictor import Predictor
from tasks.layout import Result
from tasks.pipeline.cards import CARD, fit_card
from tasks.pipeline.predicting import chosen_result, open_predictor
from tasks.report.results import read_scores
from tasks.systems.blend import WithLinear
from tasks.systems.encoder import BertSystem
from tasks.systems.export import int8_sample, save_model
from tasks.systems.fine_tuned import FittedBert
from tasks.systems.linear import LinearSystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import System

log = logging.getLogger(__name__)

_REQUIREMENTS = "requirements.txt"
_USUAL_INT8_LOSS = 0.3  # points on dev; a larger loss gets a warning

_USAGE = """\
## Use

This folder is a bert-flax bundle. It needs neither JAX nor PyTorch. In this folder, with
`BERT_FLAX` for the path of the project's source or wheel:

```sh
pip install -r requirements.txt
pip install --no-deps BERT_FLAX
bert-flax predict . {texts}
bert-flax predict . --file texts.txt --to csv > labelled.csv
bert-flax serve .
```

```python
import tasks

predictor = tasks.predictor(".")
print(predictor([{items}]))
```

{weights} Each prediction has a `score`, which is calibrated on the dev set.

## Words of the training set

Linear features, rules for cutting text and counts of lemmas are stored as hashes, so this bundle
lists no training text. Whoever has it can still test whether a guessed word was trained on.
In plain text it holds:

{plain_words}
"""


def write_bundle(
    study: Study, system: str, task: str, output: Path, *, seed: int | None, int8: bool
) -> None:
    """Bundle one fit into `output`. Without a `seed`, take the finished one that is best on dev."""
    if system in study.systems and (obstacle := why_no_bundle(system, study.systems[system])):
        raise UserError(obstacle)
    if isinstance(study.systems.get(system), BertSystem):
        extra.require("onnx", "onnxruntime")
    _check_output(output)
    result = cast(Result, Result.of(chosen_result(study, system, task, seed)))
    predictor = open_predictor(study, system, task, result.seed)
    splits = Task.open(study.folder.task(task))
    inputs, gold = zip(*splits.dev, strict=True)
    kind, metric = predictor.kind, predictor.kind.headlines[0]

    with working_on(output), _atomic_folder(pathlib.Path(output)) as local:
        folder = Path(local)
        save_model(predictor.model, local, int8_sample(splits) if int8 else None)
        predictions = load_model(folder).decode(inputs)
        dev = kind.evaluate(gold, [one.labels for one in predictions])
        if int8:
            calibration = Calibration.learn(kind, predictor.labels, gold, predictions)
            predictor = dataclasses.replace(predictor, calibration=calibration)
        predictor.save(folder)
        precision = "int8" if int8 else "float32"
        manifest.write_manifest(folder, {**result._asdict(), "precision": precision, "dev": dev})

        requirements = importlib.resources.files("tasks.inference") / _REQUIREMENTS
        files.write(folder / _REQUIREMENTS, requirements.read_bytes())
        has_encoder = isinstance(predictor.model, FittedBert | WithLinear)
        card = fit_card(
            study,
            result,
            _usage(predictor, int8),
            library="onnx" if has_encoder else "bert-flax",
            variants={"int8": dev} if int8 else {},
            model="float32",
            tags=["int8"] if int8 else [],
        )
        files.write(folder / CARD, card)
        size = sum(path.stat().st_size for path in local.iterdir())

    before = read_scores(study, result.stage)["dev"][metric]
    message = "%s: %.1f MB in %s. Its %s on dev is %.2f, and the run's is %.2f."
    log.info(message, result.stage, size / 1e6, precision, metric, dev[metric], before)
    if int8 and before - dev[metric] > _USUAL_INT8_LOSS:
        message = "int8 lowers the score on dev by %.2f. Leave out --int8 to keep the full score."
        log.warning(message, before - dev[metric])


def why_no_bundle(name: str, system: System) -> str | None:
    instead = f"Teach it to a student, `{{type: bert, teacher: {name}}}`, and bundle that."
    if not system.has_model:
        return f"`{name}` cannot be bundled: it is a tool's predictions, with no model."
    if isinstance(system, PerceptronSystem) and system.clusters:
        return (
            f"`{name}` cannot be bundled: its word clusters need the run's fastText vectors. "
            f"{instead} Or fit it without `clusters`."
        )
    if not isinstance(system, BertSystem | LinearSystem | PerceptronSystem):
        return (
            f"`{name}` cannot be bundled: only the types bert, perceptron, svm and tfidf can be. "
            f"{instead}"
        )
    return None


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
            for path in sorted(partial.iterdir(), key=lambda path: path.name == manifest.FILE):
                path.rename(output / path.name)
    except OSError as error:
        if str(error.filename).startswith(str(partial)):
            error.filename = str(output)
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    for abandoned in parent.glob(f"{glob.escape(prefix)}.{'[0-9a-f]' * 32}.partial"):
        shutil.rmtree(abandoned, ignore_errors=True)  # a killed command left it


def _usage(predictor: Predictor, int8: bool) -> str:
    quoted = [f'"{text}"' for text in predictor.example]
    items = f"({', '.join(quoted)})" if predictor.takes_pairs else quoted[0]
    weights = "In float32, as here, its labels are those of the run that it is from."
    if int8:
        weights = "Its weights are quantised to int8. The row int8 below is this bundle's score."
    return _USAGE.format(
        texts=" ".join(quoted), items=items, weights=weights, plain_words=_plain_words(predictor)
    )


def _plain_words(predictor: Predictor) -> str:
    kept = ["the names of the labels and of the task's columns"]
    if predictor.kind.labels_words:
        kept.append("short abbreviations, affixes and clitics, and the words of contractions")
    if predictor.kind.has_trees:
        kept.append("the edit scripts of lemmas, in which irregular words and lemmas stand whole")
    if isinstance(predictor.model, FittedBert | WithLinear):
        kept.append("the tokenizer's pieces, of which a student keeps those that its task uses")
    return "\n".join(f"- {words}" for words in kept)
