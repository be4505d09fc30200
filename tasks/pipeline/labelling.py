"""The stage in which a teacher labels the corpus for its students."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder
from bert_flax.interop.source import read_shape
from bert_flax.model.config import ModelConfig
from bert_flax.progress import Progress
from tasks.config import Study
from tasks.data.task import Task
from tasks.inference.model import Labeller
from tasks.inference.segment.learning import learn_segmenter
from tasks.inference.segment.segmenter import load_segmenter
from tasks.kinds.example import Inputs
from tasks.layout import TEACHER_FORM, Labelling, Variant, more_test_stage, task_stage
from tasks.pipeline.corpus import held_out
from tasks.pipeline.pretraining import shaped
from tasks.pipeline.stage import Stage
from tasks.systems.facts import Start
from tasks.systems.members import best_on_dev, stored_fits
from tasks.systems.student import MOST_WORDS, size, student_shape, transfer_set
from tasks.systems.system import Workspace

VERSION = 1
SHARD_WORDS = 20_000  # a stop loses at most one shard: a minute of XLM-R base on two cores
# A parallel job gets at least this many shards, since it must load the teacher and choose the text
# again.
_FEWEST_SHARDS = 5
_WORD = re.compile(r"\w\S*")  # skips punctuation that was split off, as the corpus's count does


def labelling_stage(
    study: Study, run: Workspace, labelling: Labelling, earlier: Mapping[str, Stage]
) -> Stage:
    """The labels come from the teacher's seed that is best on dev."""
    name, task_name, words = labelling
    system = study.systems[name]
    variant = Variant.of(task_name)
    seeds = [variant.fit(name, seed) for seed in study.seeds_of(system)]
    wanted = words or MOST_WORDS

    def label(folder: Path, part: int = 0, parts: int = 1) -> list[Path]:
        from tasks.systems.distillation import is_whole, shard_files, write_shard
        from tasks.systems.fine_tuned import fastest_form, in_int8

        task = Task.open(study.folder.task(task_name))
        corpus = Corpus.open(study.folder.corpus)
        model = best_on_dev(stored_fits(study, name, variant), task.kind).model()
        run.turn_to(system)

        @functools.cache
        def teacher() -> Labeller:
            fitted = system.resolve(task.kind).load(model, run)
            path = folder / TEACHER_FORM
            with contextlib.suppress(FileNotFoundError, files.Damaged):  # go on as it began
                is_int8 = files.read_json(path, version=VERSION)["int8"]
                return in_int8(fitted, task) if is_int8 else fitted
            form = fastest_form(fitted, task) if system.device_precision() == "auto" else fitted
            files.write_json(path, {"int8": form is not fitted}, version=VERSION)
            return form

        outputs: list[Path] = []
        total = min(wanted, corpus.total("train").words)
        with Progress(f"{name} labels the corpus for {task_name}", total, "words") as progress:
            for number, items in enumerate(_shards(_items(study, corpus, task, model, wanted))):
                count = sum(len(_WORD.findall(" ".join(item))) for item in items)
                if number % parts == part and not is_whole(folder, number, task):
                    write_shard(folder, number, task, items, teacher().decode(items))
                    progress.advance(count)
                else:
                    progress.skip(count)
                outputs += shard_files(folder, number)
        if not outputs:
            raise UserError(f"The corpus has nothing to label but {task_name}'s dev and test sets.")
        return outputs

    def parts(width: int) -> list[Callable[[], object]]:
        count = min(width, math.ceil(wanted / (_FEWEST_SHARDS * SHARD_WORDS)))
        folder = study.output / labelling.stage
        return [functools.partial(label, folder, number, count) for number in range(count)]

    def progress(folder: Path, damaged: Sequence[str]) -> str | None:
        if damaged:
            return "its teacher and its other files"
        shards = len(files.matching(folder / "*.safetensors"))
        return f"about {shards * SHARD_WORDS:,} words labelled" if shards else None

    tests = [more_test_stage(variant.task, test) for test in study.tasks[variant.task].more_tests]
    needs = ("corpus", task_stage(task_name), *tests, *(seed.stage for seed in seeds))
    return Stage(
        labelling.stage,
        label,
        {"language": study.language},  # it decides how the corpus is split into words
        needs=tuple(earlier[need] for need in needs),
        check=functools.partial(_check_students, study),
        progress=progress,
        parts=parts,
        uses_devices=True,
    )


def _check_students(study: Study) -> None:
    """Refuse a student that cannot be cut from its teacher, before the teacher is fitted."""

    def shape(start: Start) -> ModelConfig:
        if start.teacher:
            return student_shape(shape(start.teacher), start.layers, start.hidden)
        if start.model:
            with model_folder(start.model, weights=False) as folder:
                return read_shape(start.model, folder).config
        assert study.bert
        return shaped(study.bert).model

    for name, system in study.systems.items():
        start = system.start()
        try:
            if start and start.teacher:
                shape(start)
        except UserError as error:
            raise UserError(f"systems.{name}: {error}") from None


def _items(study: Study, corpus: Corpus, task: Task, model: Path, words: int) -> Iterator[Inputs]:
    assert study.corpus
    unwanted = [sentence for _, sentence in held_out(study, study.corpus, task.name)]
    if not task.kind.labels_words:
        return transfer_set(corpus, task, words, unwanted, None)
    config = study.tasks[Variant.of(task.name).task]
    segmenter = load_segmenter(model) or learn_segmenter(
        study.language, config, task, study.data_dir
    )

    def cut(text: str) -> Inputs:
        forms = tuple(word.form for word in segmenter.words(text))
        try:
            task.kind.check_item(forms, "the corpus")
        except UserError:  # a list or a table, which the student can do without
            return ()
        return forms

    return transfer_set(corpus, task, words, unwanted, cut)


def _shards(items: Iterable[Inputs]) -> Iterator[list[Inputs]]:
    shard = []
    words = 0
    for item in items:
        shard.append(item)
        words += size(item)
        if words >= SHARD_WORDS:
            yield shard
            shard = []
            words = 0
    if shard:
        yield shard
