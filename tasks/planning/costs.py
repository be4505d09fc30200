"""The time and memory of each stage. `benchmarks/budget.py` compares them with a real run's.

A network's time comes from its FLOPs. Any other time is a count, such as of characters, times a
measured constant and `Machine.slowness`.
"""

from typing import NamedTuple

from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import Phase
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.config import Study
from tasks.data.task import SPLITS, Task
from tasks.layout import Labelling, MoreResult, Result
from tasks.pipeline.labelling import SHARD_WORDS
from tasks.pipeline.stages import all_stages
from tasks.planning.machine import (
    COMPILER_BYTES,
    FORWARD,
    LSTM_SLOWDOWN,
    Cost,
    Machine,
    layer_bytes,
    layer_work,
    weights,
)
from tasks.planning.workload import Encoder, Workload
from tasks.systems.blend import linear_system
from tasks.systems.distillation import gold_repeats
from tasks.systems.encoder import BertSystem
from tasks.systems.encoder_inputs import cheapest_packing
from tasks.systems.linear import LinearSystem, SvmSystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.recurrent import (
    BpembSystem,
    FastTextPart,
    FlairPart,
    RecurrentSystem,
    StackedSystem,
)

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


START = "start"  # not a real stage: importing the libraries, and the checks before any work
_LIBRARY_BYTES = 3e8
_MOST_COUNTED = 2e7  # pieces whose co-occurrences are counted to initialise the embeddings
_CHARACTERS = 150  # in a Flair dictionary


def stage_costs(study: Study, work: Workload, machine: Machine) -> dict[str, Cost]:
    names = (START, *(stage.name for stage in all_stages(study)))
    return {name: stage_cost(name, study, work, machine) for name in names}


def stage_cost(name: str, study: Study, work: Workload, machine: Machine) -> Cost:
    cost = _start(study, work, machine) if name == START else _stage(name, study, work, machine)
    return Cost(cost.seconds, _LIBRARY_BYTES + cost.bytes)


def _stage(name: str, study: Study, work: Workload, machine: Machine) -> Cost:
    if result := Result.of(name):
        return fit_cost(result, study, work, machine)
    if more := MoreResult.of(name):
        return more_result_cost(more, study, work, machine)
    if labelling := Labelling.of(name):
        return labelling_cost(labelling, study, work, machine)
    slowness, characters = machine.slowness, work.characters
    match name.split("/"):
        case ["tasks", task]:
            return Cost(slowness * 1e-6 * work.task_characters(task), 3e7)
        case ["more-tests", task, _]:
            return Cost(slowness * 1e-6 * work.task_characters(task, "test"), 3e7)
        case ["corpus"]:
            seconds = work.text.reading_seconds + slowness * 4e-7 * characters
            return Cost(slowness + seconds / machine.cores**0.8, 2e8 + work.text.words)
        case ["overlap"]:
            return Cost(slowness * (1 + 1e-7 * characters / machine.cores**0.8), 1e8)
        case ["vocab"] if study.vocab:
            distinct = min(work.distinct_words, 1e6)
            seconds = 1e-7 * characters + 4e-5 * distinct / min(machine.cores, 16) ** 0.5
            return Cost(slowness * (1 + seconds), 1500 * distinct)
        case ["vocab"]:
            return Cost(slowness * (4 + 2e-8 * characters + 2e-5 * work.distinct_words), 5e8)
        case ["tokens"]:
            return Cost(slowness * (0.5 + 2e-7 * characters), 2e8)
        case ["init"]:
            return _warm_start(study, work, machine)
        case ["bert"]:
            return _pretraining(study, work, machine)
        case ["export"]:
            size = work.encoder(study).bytes
            return Cost(0.2 * slowness + 2 * size * machine.byte_seconds, 3 * size)
        case ["fasttext"] if study.fasttext:
            return _vectors(study.fasttext, work.text.words, work, machine)
        case ["bpemb", shape]:
            config = FastTextConfig(dim=int(shape.partition("x")[2]), buckets=0, method="skipgram")
            return _vectors(config, 2 * work.text.words, work, machine)
        case ["flair"] if study.flair:
            return _character_models(study.flair, work, machine)
        case ["report"]:
            fits = sum(len(study.tasks_of(system)) for system in study.systems.values())
            return Cost(slowness * (1 + 0.1 * fits * study.seeds), 2e8)
    raise NotImplementedError(f"no estimate for the stage {name}")


def _start(study: Study, work: Workload, machine: Machine) -> Cost:
    """Each task is read, and each model from outside the run is loaded."""
    systems = study.systems.values()
    names = [s.pinned_model for s in systems if isinstance(s, BertSystem) and s.model]
    models = [work.encoder(study, name) for name in names]
    if study.bert and study.bert.init:
        models += [work.source(study)] * (1 if study.vocab else 2)
    seconds = machine.slowness * (4 + 1e-6 * sum(map(work.task_characters, study.tasks)))
    seconds += sum(loading_seconds(model, machine) for model in models)
    return Cost(seconds, max((2 * model.bytes for model in models), default=0))


def _warm_start(study: Study, work: Workload, machine: Machine) -> Cost:
    source, size = work.source(study), work.encoder(study).bytes
    seconds = 2 * loading_seconds(source, machine) + size * machine.byte_seconds
    return Cost(seconds, 2 * source.bytes + size)


def _pretraining(study: Study, work: Workload, machine: Machine) -> Cost:
    assert study.bert
    encoder = work.encoder(study)
    config = study.bert.model_copy(update={"model": encoder.config})
    held_out = study.corpus.held_out * work.corpus_pieces(encoder.tokenizer) if study.corpus else 0
    seconds = loading_seconds(encoder, machine) if config.init else 0
    if config.embeddings == "counted" and not config.init:
        counted = min(work.corpus_pieces(encoder.tokenizer), _MOST_COUNTED)
        seconds += machine.slowness * 4.5e-6 * counted
    for phase in config.schedule():
        step = machine.pretraining_step(config, encoder.pieces, phase)
        steps = phase.end - phase.start
        # The evaluation is compiled too and, without a warm start, the weights' initialisation.
        seconds += steps * step.seconds + step.compiling * (1.3 if config.init else 1.6)
        rows = min(config.held_out.examples, 1 + held_out / phase.length)
        evaluations = (1 if phase.start else 2) + (steps - 1) // config.held_out.every_steps
        seconds += evaluations * -(-rows // phase.batch_size) * FORWARD * step.seconds

    saves: float = config.steps // config.checkpoint.every_steps + len(config.schedule())
    saves = max(saves, seconds / (60 * config.checkpoint.every_minutes))
    seconds += saves * (machine.slowness + 3 * encoder.bytes * machine.byte_seconds)

    def activations(phase: Phase) -> float:
        rows = phase.batch_size // phase.accumulate
        kept_layers = 2 if config.remat else config.model.layers
        logits = 8 * rows * int(config.masking.budget(phase.length)) * encoder.pieces
        return kept_layers * layer_bytes(config.model, rows, phase.length) + logits

    # The weights, their gradient, two moments and a copy that is being saved.
    state = 4 * 6 * weights(config.model, encoder.pieces)
    return Cost(seconds, COMPILER_BYTES + state + max(map(activations, config.schedule())))


def _vectors(config: FastTextConfig, words: float, work: Workload, machine: Machine) -> Cost:
    kept = work.distinct_words / config.min_count**0.9
    size = 4 * config.dim * (config.buckets + 2 * kept)
    per_word = 1e-6 + config.dim * (1.3e-8 if config.is_positional else 3e-8)
    training = config.epochs * words * per_word / (config.threads or machine.cores) ** 0.7
    seconds = (8 if config.is_positional else 1) + 2e-6 * words + 4e-7 * kept * config.dim
    return Cost(machine.slowness * (seconds + training) + size * machine.byte_seconds, size)


def _character_models(config: FlairConfig, work: Workload, machine: Machine) -> Cost:
    inputs = config.embedding + (2 * config.layers - 1) * config.hidden
    size = config.hidden * (4 * inputs + _CHARACTERS)
    flop = machine.lstm_rates().flop
    seconds = len(DIRECTIONS) * config.epochs * work.characters * 6 * size * LSTM_SLOWDOWN * flop
    states = 4 * 16 * config.layers * config.hidden * config.length * config.batch_size
    return Cost(10 * machine.slowness + seconds, 5e8 + 12 * size + states)
