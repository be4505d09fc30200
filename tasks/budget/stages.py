"""The time and memory of each stage. `benchmarks/budget.py` compares them with a real run's.

A network's time comes from its FLOPs. Any other time is a count, such as of characters, times a
measured constant and `Machine.slowness`.
"""

from bert_flax.pretraining.config import Phase
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.budget.fits import fit_cost, labelling_cost, loading_seconds, more_result_cost
from tasks.budget.machine import (
    COMPILER_BYTES,
    FORWARD,
    LSTM_SLOWDOWN,
    Cost,
    Machine,
    layer_bytes,
    weights,
)
from tasks.budget.workload import Workload
from tasks.study.config import Study
from tasks.study.layout import Labelling, MoreResult, Result
from tasks.study.stages import all_stages
from tasks.systems.encoder.system import BertSystem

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
