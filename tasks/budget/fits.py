"""The time and memory of one fit: a system on a task, with one seed."""

from typing import NamedTuple

from bert_flax.model.config import ModelConfig
from classic_embeddings.flair.config import FlairConfig
from tasks.budget.machine import (
    COMPILER_BYTES,
    FORWARD,
    LSTM_SLOWDOWN,
    Cost,
    Machine,
    layer_bytes,
    layer_work,
    weights,
)
from tasks.budget.workload import Encoder, Workload
from tasks.datasets.task import SPLITS, Task
from tasks.study.config import Study
from tasks.study.labelling import SHARD_WORDS
from tasks.study.layout import Labelling, MoreResult, Result
from tasks.systems.baselines.linear import LinearSystem, SvmSystem
from tasks.systems.baselines.perceptron import PerceptronSystem
from tasks.systems.distillation.objective import gold_repeats
from tasks.systems.encoder.packing import cheapest_packing
from tasks.systems.encoder.system import BertSystem
from tasks.systems.encoder.with_linear import linear_system
from tasks.systems.recurrent.bpemb import BpembSystem
from tasks.systems.recurrent.fasttext import FastTextPart
from tasks.systems.recurrent.flair import FlairPart
from tasks.systems.recurrent.stacked import StackedSystem
from tasks.systems.recurrent.system import RecurrentSystem

_PREDICTED_AT_ONCE = 32
_LSTM_SHAPES = 8  # of batches, each of which is compiled
_MOST_STEM_WORDS = 8e6  # of the corpus, that stem vectors are learnt from
_BYTES_FOR_A_WORD = 400  # of a transfer set in memory


class _Pass(NamedTuple):
    """One pass through a split."""

    work: float  # the FLOP to train one layer on it
    steps: int
    shapes: int  # of batches, each of which is compiled
    bytes: float  # one layer's activations for the largest batch


def fit_cost(result: Result, study: Study, work: Workload, machine: Machine) -> Cost:
    system, task = study.systems[result.system], work.tasks[result.task]
    # Later seeds find the steps compiled, the features counted and the rate chosen.
    is_first = result.seed == study.seed
    if task.folds and task.name not in study.tasks:  # a learning curve's point only pools folds
        cost = Cost(0)
    elif isinstance(system, BertSystem):
        cost = _encoder(system, task, is_first, study, work, machine)
    elif isinstance(system, RecurrentSystem):
        cost = _recurrent(system, task, is_first, study, work, machine)
    elif isinstance(system, LinearSystem):
        cost = _linear(system, task, is_first, work, machine)
    elif isinstance(system, PerceptronSystem):
        cost = _perceptron(system, task, is_first, work, machine)
    else:
        cost = Cost(0)
    # Reading the task, learning how its text is cut, scoring and writing.
    seconds = machine.slowness * (0.1 + 1e-6 * work.task_characters(task.name))
    return Cost(cost.seconds + seconds, cost.bytes)


def more_result_cost(result: MoreResult, study: Study, work: Workload, machine: Machine) -> Cost:
    """The further test set is taken to be as large as the task's own."""
    words = work.task_words(result.task, "test")
    return _predicting(result.system, result.task, words, study, work, machine)


def labelling_cost(labelling: Labelling, study: Study, work: Workload, machine: Machine) -> Cost:
    words = work.taught_words(labelling.words)
    seconds, size = _predicting(labelling.teacher, labelling.task, words, study, work, machine)
    choosing = machine.slowness * 3e-6 * min(10 * words, work.text.words)
    return Cost(seconds + choosing, size + _BYTES_FOR_A_WORD * words)


def _predicting(
    name: str, task: str, words: float, study: Study, work: Workload, machine: Machine
) -> Cost:
    """Labelling `words` words. A system that is not an encoder is given a perceptron's time."""
    voters = map(Result.of, study.systems[name].voters(task))
    names = [voter.system for voter in voters if voter] or [name]
    seconds, size = machine.slowness * 3e-5 * words * (1 + len(names)), 0
    for system in map(study.systems.get, names):
        if isinstance(system, BertSystem):
            encoder = work.encoder_of(study, system)
            model, rates = encoder.config, machine.rates(encoder.config, system.precision)
            dev = work.split(task, "dev", encoder.tokenizer, min(system.length, model.positions))
            dev_pass = _pass(dev.lengths, _PREDICTED_AT_ONCE, model, 1, work)
            dev_seconds = FORWARD * model.layers * dev_pass.work * rates.flop
            seconds += dev_seconds * words / work.task_words(task, "dev")
            # An ensemble holds one voter at a time, and so loads each again for every shard.
            loads = 1 + words // SHARD_WORDS if len(names) > 1 else 1
            seconds += loads * loading_seconds(encoder, machine) + rates.to_compile(model.layers)
            size = max(size, 2 * encoder.bytes)
    return Cost(seconds, COMPILER_BYTES + size)


def loading_seconds(encoder: Encoder, machine: Machine) -> float:
    seconds = 0.5 + 0.1 * encoder.config.layers + 5e-6 * encoder.pieces
    return machine.slowness * seconds + 0.5 * encoder.bytes * machine.byte_seconds


def _encoder(
    system: BertSystem, task: Task, is_first: bool, study: Study, work: Workload, machine: Machine
) -> Cost:
    taught = work.taught_words(system.teacher_words) if system.teacher else 0
    # An epoch is `scale` times the training set: the teacher's labels, and the gold ones repeated.
    scale = taught / work.task_words(task.name, "train")
    gold = task.repeats * len(task.train)
    scale += task.repeats * gold_repeats(gold, round(scale * len(task.train)))
    encoder = work.encoder_of(study, system)
    system = system.for_task(task, round(scale * len(task.train)))
    assert system.epochs and system.batch_size and system.learning_rate
    model, length = encoder.config, min(system.length, encoder.config.positions)
    rates = machine.rates(model, system.precision)
    splits = {
        name: work.split(
            task.name, name, encoder.tokenizer, length, system.truncate and name != "test"
        )
        for name in SPLITS
    }
    train = _pass(splits["train"].lengths, system.batch_size, model, system.epochs, work)
    train = train._replace(work=scale * train.work, steps=round(scale * train.steps))
    dev, test = (_pass(splits[s].lengths, _PREDICTED_AT_ONCE, model, 1, work) for s in SPLITS[1:])

    frozen = system.freeze_layers or 0
    layers = model.layers - frozen * (1 - FORWARD)  # a frozen layer has only its forward pass
    used = min(encoder.pieces, int(splits["train"].distinct * scale**0.3))
    pieces = used if system.freeze_layers is None else 0
    trained = weights(model.model_copy(update={"layers": model.layers - frozen}), pieces)
    updating = max(trained * rates.weight, machine.shortest_step)
    epoch = layers * train.work * rates.flop + train.steps * updating
    scoring, testing = (FORWARD * model.layers * one.work * rates.flop for one in (dev, test))
    trials = len(system.learning_rate) if is_first else 1
    if system.best_epoch:  # dev is scored after every epoch
        epoch += scoring
    seconds = trials * (system.epochs * epoch + scoring) + testing
    seconds += 2 * encoder.bytes * machine.byte_seconds + 1e-5 * encoder.pieces * machine.slowness
    if has_crf := system.has_crf(task.kind):
        transitions = scale * work.task_words(task.name, "train") * len(task.labels) ** 2
        seconds += trials * system.epochs * transitions * 2e-8 * machine.slowness
    if is_first:
        dev_shapes = 2 * dev.shapes if system.best_epoch else dev.shapes
        shapes = train.shapes + 0.25 * (dev_shapes + test.shapes)
        seconds += (0.3 + shapes) * rates.to_compile(layers + 1 if has_crf else layers)
        if task.name == study.tasks_of(system)[0]:
            seconds += loading_seconds(encoder, machine)

    size = COMPILER_BYTES + 2 * encoder.bytes + layers * train.bytes
    copies = 5 if system.best_epoch else 4  # weights, gradient, two moments, and the best weights
    size += 4 * copies * trained + _BYTES_FOR_A_WORD * taught
    seconds += machine.slowness * 2e-5 * taught  # reading the soft labels, and cutting into pieces
    if system.layers:
        teacher = work.encoder_of(study, study.encoders_in(system.teacher)[0][1])
        size += teacher.bytes
        if is_first:
            seconds += loading_seconds(teacher, machine)
    if not system.has_linear(task.kind):
        return Cost(seconds, size)
    baseline = linear_system(task.kind.labels_words, has_corpus=not system.model)
    if isinstance(baseline, PerceptronSystem):
        linear = _perceptron(baseline, task, is_first, work, machine)
    else:
        linear = _linear(baseline, task, is_first, work, machine)
    # Dev chooses the weights of the sum, and is scored with and without it.
    seconds += 2 * scoring
    if is_first:
        seconds += rates.compiling * (1 if task.kind.labels_words else 0.2)
    return Cost(seconds + linear.seconds, size + linear.bytes)


def _pass(
    lengths: tuple[int, ...], size: int, model: ModelConfig, passes: int, work: Workload
) -> _Pass:
    """A pass over items of these `lengths`, in the batches that the fit itself would make."""

    def count() -> _Pass:
        groups = cheapest_packing(lengths, size, model, passes).by_length()
        shapes = [(group.rows, group.length) for group in groups]
        total = sum(layer_work(model, *shape) for shape in shapes)
        return _Pass(total, len(shapes), len(set(shapes)), layer_bytes(model, *max(shapes)))

    return work.once((lengths, size, model.layers, model.hidden, model.inner, passes), count)


def _linear(
    system: LinearSystem, task: Task, is_first: bool, work: Workload, machine: Machine
) -> Cost:
    characters, trained = work.task_characters(task.name), work.task_characters(task.name, "train")
    features = 10 if "characters" in system.units else 1  # relative to word features alone
    seconds = 1e-7 * features * characters
    if is_first:
        solving = 2e-8 * trained * len(system.strengths) * max(1, len(task.labels))
        seconds += 0.3 + 2e-7 * features * characters + 10 * solving
    size = 1e8 + 15 * features * characters
    if is_first and isinstance(system, SvmSystem) and system.stems:
        seconds, size = 1.5 * seconds, size + 5e8
        text_tasks = [name for name, one in work.tasks.items() if not one.kind.labels_words]
        if task.name == text_tasks[0]:  # the stem vectors are learnt once, for all tasks
            seconds += 4.5e-6 * min(work.text.words, _MOST_STEM_WORDS)
    return Cost(machine.slowness * seconds, size)


def _perceptron(
    system: PerceptronSystem, task: Task, is_first: bool, work: Workload, machine: Machine
) -> Cost:
    train, dev, test = (work.task_words(task.name, split) for split in SPLITS)
    if task.kind.has_trees:  # it stops once dev no longer gains, after about six epochs
        seconds = min(system.epochs, 6) * 3e-4 * (train + dev) + 6e-4 * (2 * dev + test)
        return Cost(machine.slowness * seconds, 4e8 + 5000 * train)
    per_word = 1 + (len(task.labels) / 80) ** 2
    seconds = system.epochs * per_word * (1e-5 * train + 0.7e-5 * dev) + 3e-5 * (dev + test)
    if is_first:
        seconds += 3e-5 * (train + dev) + (5 if system.clusters else 0)
    return Cost(machine.slowness * seconds, 2000 * train)


def _recurrent(
    system: RecurrentSystem,
    task: Task,
    is_first: bool,
    study: Study,
    work: Workload,
    machine: Machine,
) -> Cost:
    """Assumes no early stop, and the paper's sizes for embeddings from outside the run."""
    width = system.dim if isinstance(system, BpembSystem) else 0
    character_flops = 0  # for Flair's models to read one character
    for part in system.parts if isinstance(system, StackedSystem) else (system,):
        if isinstance(part, FastTextPart):
            width += study.fasttext.dim if study.fasttext and part.needs() else 300
        elif isinstance(part, FlairPart):
            flair = study.flair if study.flair and part.needs() else FlairConfig()
            width += 2 * flair.hidden * (2 if part.pooled and task.kind.labels_words else 1)
            character_flops += 16 * flair.hidden * (flair.hidden + flair.embedding)

    defaults = system.defaults(task.kind)
    hidden, epochs = system.hidden or defaults["hidden"], system.epochs or defaults["epochs"]
    parameters = width**2 + 8 * hidden * (width + hidden)
    train, dev, test = (work.task_words(task.name, split) for split in SPLITS)
    trials = len(system.learning_rate or defaults["learning_rate"]) if is_first else 1
    words = trials * epochs * (task.repeats * train + FORWARD * dev) + FORWARD * (dev + test)
    flops, compiling, rates = 6 * parameters * words, 0.0, machine.lstm_rates()
    if is_first:
        flops += character_flops * work.task_characters(task.name)
        compiling = _LSTM_SHAPES * rates.compiling
    size = COMPILER_BYTES + 12 * parameters + 4 * width * (train + dev)
    if character_flops:
        size += 5e8  # Flair's models, in PyTorch
    return Cost(LSTM_SLOWDOWN * flops * rates.flop + compiling, size)
