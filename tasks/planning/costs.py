"""The time, memory and disk of each stage. `benchmarks/budget.py` compares them with a real run's.

A network's time comes from its FLOPs. Any other time is a count, such as of characters, times a
measured constant and `Machine.slowness`. A system says what it does in its `work`.
"""

import dataclasses
from typing import NamedTuple

from bert_flax import files
from bert_flax.pretraining.config import BertConfig, Phase
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.config import Study
from tasks.data.task import Task
from tasks.kinds.styles import CAPITALS
from tasks.layout import FitKey, Labelling
from tasks.pipeline.labelling import SHARD_WORDS
from tasks.pipeline.stages import all_stages
from tasks.planning.machine import Machine, layer_bytes, layer_weights, layer_work
from tasks.planning.workload import Encoder, Workload
from tasks.systems.distillation import gold_repeats
from tasks.systems.encoder_network import read_depths
from tasks.systems.facts import MOST_FROZEN_BYTES, EncoderWork, LstmWork, Work, freezes_in_int8
from tasks.systems.held_out import FOLDS, TYPED_WORDS
from tasks.systems.objective import cheapest_packing
from tasks.systems.student import MOST_WORDS

START = "start"  # not a real stage: importing the libraries, and the checks before any work

_FORWARD = 1 / 3  # the forward pass's share of a training step's time
_INT8 = 0.55  # of the time in float32, on a CPU without instructions of its own for int8
_QUANTISING = 4e-8  # seconds for a weight
_READOUT_LAYERS = 0.3  # a readout takes about this share of a layer's time
_LIBRARY_BYTES = 3e8
_COMPILER_BYTES = 6e8  # the memory that XLA keeps once it has compiled a training step
_BYTES_FOR_A_WORD = 400  # of a transfer set in memory
_PREDICTED_AT_ONCE = 32
_LSTM_SHAPES = 8  # of batches, each of which is compiled
_AFTER_A_SEARCH = 0.1  # the share of the first seed's time that a later one takes
_WEIGHING = 7e-5  # seconds for a character, to weigh members on cross-fitted answers
_MOST_COUNTED = 2e7  # pieces whose co-occurrences are counted to initialise the embeddings
_CHARACTERS = 150  # in a Flair dictionary
_COPIES_IN_A_CHECKPOINT = 3  # the weights, and the optimiser's two moments


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float = 0
    memory: float = 0  # bytes, at the peak
    disk: float = 0  # bytes that stay. Models that are not encoders are too small to count

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.seconds + other.seconds, self.memory + other.memory, self.disk + other.disk
        )


class _Pass(NamedTuple):
    """One pass of an encoder through a split."""

    work: float  # the FLOP to train one layer on it
    steps: int
    shapes: int  # of batches, each of which is compiled
    bytes: float  # one layer's activations for the largest batch
    pieces: int
    distinct: int  # how many of those differ


def _growth(task: Task) -> float:
    """How many times as large the training set is with its copies as typed."""
    return 1 + len(task.typed) / len(task.train)


@dataclasses.dataclass(frozen=True)
class Estimator:
    """What the stages of one config cost on one machine."""

    study: Study
    data: Workload
    machine: Machine

    def stages(self) -> dict[str, Cost]:
        names = (START, *(stage.name for stage in all_stages(self.study, named=None)))
        return {name: self.stage(name) for name in names}

    def stage(self, name: str) -> Cost:
        if key := FitKey.of(name):
            cost = self._further_test(key) if key.test else self._fit(key)
        elif labelling := Labelling.of(name):
            cost = self._labelling(labelling)
        else:
            cost = self._other_stage(name)
        return cost + Cost(memory=_LIBRARY_BYTES)

    def least_disk(self, name: str) -> float:
        """The bytes of the models that a stage is sure to keep. This needs no text and no task."""
        if key := FitKey.of(name):
            start = self.study.systems[key.system].start()
            has_model = start and not (key.test or self._only_pools_folds(key))
            return self.data.encoder(self.study, start).bytes if has_model else 0
        if name == "bert":  # checkpoints are compressed and may be skipped, but not the last
            name = "export"
        return self.stage(name).disk if name in ("init", "export", "fasttext") else 0

    def _python(self, seconds: float, memory: float = 0, disk: float = 0) -> Cost:
        """Work that takes `seconds` on the machine where the constants were measured."""
        return Cost(self.machine.slowness * seconds, memory, disk)

    def _loading(self, encoder: Encoder) -> float:
        building = self.machine.slowness * (
            0.5 + 0.1 * encoder.config.layers + 5e-6 * encoder.pieces
        )
        return building + 0.5 * encoder.bytes * self.machine.byte_seconds

    # Fits and predictions

    def _work(self, system: str, task: Task) -> Work:
        return self.study.systems[system].work(task.kind, dict(self.study))

    def _only_pools_folds(self, key: FitKey) -> bool:
        """True of a point on the learning curve of a cross-validated task."""
        return bool(key.size and not key.fold and self.study.tasks[key.task].folds)

    def _fit(self, key: FitKey) -> Cost:
        task = self.data.task(key.variant.name)
        # Reading the task, learning how its text is cut, scoring and writing.
        cost = self._python(0.1 + 1e-6 * self.data.task_characters(task.name))
        if self._only_pools_folds(key):
            return cost
        # Later seeds find the steps compiled, the features counted and the rate chosen.
        is_first = key.seed == self.study.seed
        work = self._work(key.system, task)
        if work.rate:
            characters = self._fits(key, task) * self.data.task_characters(task.name, "train")
            share = _AFTER_A_SEARCH if work.is_search and not is_first else 1
            cost += self._python(
                share * work.rate * characters * _growth(task), 2e8 + 500 * characters
            )
        if key.is_whole and task.cross_fits and self.study.systems[key.system].voters(key.task):
            cost += self._python(_WEIGHING * self.data.task_characters(task.name, "train"))
        if work.lstm:
            cost += self._lstm(work.lstm, task, self._fits(key, task), is_first)
        if work.encoder:
            cost += self._fine_tuning(key, work.encoder, task)
        return cost

    def _fits(self, key: FitKey, task: Task) -> int:
        """Cross-fitting trains on each item so many times."""
        has_folds = task.cross_fits and key.is_whole
        return FOLDS if has_folds and not self.study.systems[key.system].made_from() else 1

    def _lstm(self, lstm: LstmWork, task: Task, fits: int, is_first: bool) -> Cost:
        """Assumes no early stop."""
        train = self.data.task_words(task.name, "train")
        dev = self.data.task_words(task.name, "dev")
        epochs = lstm.epochs * (lstm.trials if is_first else 1)
        words = epochs * (fits * _growth(task) * task.repeats * train + _FORWARD * dev)
        parameters = lstm.width**2 + 8 * lstm.hidden * (lstm.width + lstm.hidden)
        rates = self.machine.lstm_rates()
        compiling = _LSTM_SHAPES * rates.compiling if is_first else 0
        memory = _COMPILER_BYTES + 12 * parameters + 4 * lstm.width * (train + dev)
        memory += 5e8  # what gives the vectors, such as Flair's models in PyTorch
        return Cost(6 * parameters * words * rates.flop + compiling, memory)

    def _fine_tuning(self, key: FitKey, fit: EncoderWork, task: Task) -> Cost:
        machine = self.machine
        system = self.study.systems[key.system]
        start = system.start()
        assert start
        encoder = self.data.encoder(self.study, start)
        model = encoder.config
        rates = machine.rates(model, fit.precision)
        is_first = key.seed == self.study.seed

        # An epoch is `scale` times the training set: a teacher's labels, and gold ones repeated.
        train_words = self.data.task_words(task.name, "train")
        taught = min(self.data.text.words, fit.taught_words)
        scale = taught / train_words
        copies = task.repeats * _growth(task)
        scale += copies * gold_repeats(
            round(copies * len(task.train)), round(scale * len(task.train))
        )
        epochs = fit.epochs(round(scale * len(task.train)))
        train = self._pass(encoder, fit, task, "train", epochs)
        dev = self._pass(encoder, fit, task, "dev")
        test = self._pass(encoder, fit, task, "test")
        # With context, dev and test are also read without it.
        readings = 2 if fit.context and self.data.is_running_text(task.name) else 1

        # Frozen layers run once if their states fit on the disk, and otherwise in every epoch.
        frozen = fit.freeze_layers or 0
        has_readout = frozen == model.layers
        layers = model.layers - frozen + _READOUT_LAYERS * has_readout
        width = model.hidden * (len(read_depths(frozen)) if has_readout else 1)
        stored = 2 * width * (scale * train.pieces + readings * dev.pieces)
        is_stored = frozen and not fit.masking and stored <= MOST_FROZEN_BYTES
        is_stored = is_stored and not files.is_remote(self.study.output)
        is_int8 = frozen and freezes_in_int8(model, fit.precision, machine.platform)
        below = _FORWARD * frozen * (_INT8 if is_int8 else 1)  # as a number of trained layers
        repeated = 0 if is_stored else below
        # Sizes and folds share the whole task's, unless context has put them in other rows.
        stores = is_stored and is_first and (key.is_whole or readings > 1)

        used = min(encoder.pieces, int(train.distinct * scale**0.3))
        trained = layers * layer_weights(model)
        trained += used * model.embedding_width if fit.freeze_layers is None else 0
        updating = max(trained * rates.weight, machine.shortest_step)
        on_dev = (_FORWARD * layers + repeated) * dev.work * rates.flop
        epoch = scale * ((layers + repeated) * train.work * rates.flop + train.steps * updating)
        if fit.best_epoch and not task.cross_fits:
            epoch += on_dev
        if fit.crf:
            epoch += machine.slowness * 2e-8 * scale * train_words * len(task.labels) ** 2
        forward = _FORWARD * rates.flop
        trial = epochs * epoch + readings * on_dev
        seconds = (fit.trials if is_first else 1) * trial
        seconds += forward * model.layers * test.work * (readings if key.is_whole else 1)
        fits = self._fits(key, task)
        if fits > 1:  # each further fit is compiled, and answers for the items that it left out
            fold_epochs = fit.epochs(round(scale * len(task.train) * (fits - 1) / fits))
            seconds += (fits - 1) * trial * fold_epochs / epochs
            seconds += forward * model.layers * train.work
            seconds += FOLDS * train.shapes * rates.to_compile(layers + 1)
        if key.is_whole:  # lower case and capitals are read alike
            styles = len(set(task.styles) - {CAPITALS})
            words = self.data.task_words(task.name, "dev")
            held_out = min(TYPED_WORDS, words + train_words * (fits > 1))
            seconds += styles * forward * model.layers * dev.work * held_out / words
        if stores:
            seconds += below * rates.flop * (scale * train.work + readings * dev.work)
            quantising = machine.slowness * _QUANTISING * frozen * layer_weights(model)
            seconds += quantising if is_int8 else _FORWARD * train.shapes * rates.to_compile(frozen)
        seconds += 2 * encoder.bytes * machine.byte_seconds
        # Writing the vocabulary, and reading the soft labels and cutting them into pieces.
        seconds += machine.slowness * (1e-5 * encoder.pieces + 2e-5 * taught)
        if is_first:
            shapes = train.shapes + 0.25 * dev.shapes * fit.best_epoch
            seconds += (0.3 + shapes) * rates.to_compile(layers + 1 if fit.crf else layers)
            seconds += 0.25 * (dev.shapes + test.shapes) * rates.to_compile(model.layers)
            if task.name == self.study.tasks_of(system)[0]:
                seconds += self._loading(encoder)

        versions = 4 + fit.best_epoch  # weights, gradient, two moments, and the best weights
        memory = _COMPILER_BYTES + 2 * encoder.bytes + layers * train.bytes
        memory += 4 * versions * trained + _BYTES_FOR_A_WORD * taught
        cost = Cost(seconds, memory, encoder.bytes + (stored if stores else 0))
        if start.teacher:
            teacher = self.data.encoder(self.study, start.teacher)
            cost += Cost(self._loading(teacher) if is_first else 0, teacher.bytes)
        return cost

    def _pass(
        self, encoder: Encoder, fit: EncoderWork, task: Task, split: str, passes: int = 1
    ) -> _Pass:
        """In the batches that the fit itself would make."""
        model = encoder.config
        size = fit.batch_size if split == "train" else _PREDICTED_AT_ONCE
        length = min(fit.length, model.positions)
        truncate = fit.truncate and split != "test"
        windows = self.data.windows(task.name, split, encoder.tokenizer, length, truncate)

        def count() -> _Pass:
            stride = windows.stride
            groups = cheapest_packing(windows.lengths, size, model, passes * stride).by_length()
            shapes = [(group.rows, group.length) for group in groups]
            work = stride * sum(layer_work(model, *shape) for shape in shapes)
            largest = layer_bytes(model, *max(shapes))
            pieces = stride * sum(windows.lengths)
            steps = stride * len(shapes)
            return _Pass(work, steps, len(set(shapes)), largest, pieces, windows.distinct)

        key = windows, size, model.layers, model.hidden, model.inner, passes
        return self.data.once(key, count)

    def _further_test(self, key: FitKey) -> Cost:
        """The further test set is taken to be as large as the task's own."""
        return self._predicting(key.system, key.task, self.data.task_words(key.task, "test"))

    def _labelling(self, labelling: Labelling) -> Cost:
        corpus_words = self.data.text.words
        words = min(corpus_words, labelling.words or MOST_WORDS)
        choosing = self._python(3e-6 * min(10 * words, corpus_words), _BYTES_FOR_A_WORD * words)
        return choosing + self._predicting(labelling.teacher, labelling.task, words)

    def _predicting(self, name: str, task_name: str, words: float) -> Cost:
        """Labelling `words` words. A system that is not an encoder is given a perceptron's time."""
        study = self.study
        task = self.data.task(task_name)
        fits = map(FitKey.of, study.systems[name].voters(task_name))
        voters = [fit.system for fit in fits if fit]
        # An ensemble holds one voter at a time, and so loads each again for every shard.
        holds_all = not voters or self._work(name, task).holds_voters
        loads = 1 if holds_all else 1 + words // SHARD_WORDS
        seconds = self.machine.slowness * 3e-5 * words * (1 + max(1, len(voters)))
        sizes = [0]
        for voter in voters or [name]:
            if fit := self._work(voter, task).encoder:
                encoder = self.data.encoder(study, study.systems[voter].start())
                layers = encoder.config.layers
                rates = self.machine.rates(encoder.config, fit.precision)
                dev = self._pass(encoder, fit._replace(truncate=False), task, "dev")
                dev_seconds = _FORWARD * layers * dev.work * rates.flop
                seconds += dev_seconds * words / self.data.task_words(task_name, "dev")
                seconds += loads * self._loading(encoder) + rates.to_compile(layers)
                sizes.append(encoder.bytes)
        held = sum(sizes) if holds_all else max(sizes)
        return Cost(seconds, _COMPILER_BYTES + held + max(sizes))

    # The stages before the fits, and the report

    def _other_stage(self, name: str) -> Cost:
        study = self.study
        data = self.data
        machine = self.machine
        match name.split("/"):
            case ["start"]:
                return self._start()
            case ["tasks", task]:
                return self._python(1e-6 * data.task_characters(task), 3e7)
            case ["more-tests", task, _]:
                return self._python(1e-6 * data.task_characters(task, "test"), 3e7)
            case ["corpus"]:
                seconds = data.text.reading_seconds + machine.slowness * 4e-7 * data.characters
                seconds = machine.slowness + seconds / machine.cores**0.8
                return Cost(seconds, 2e8 + data.text.words, data.text_bytes)
            case ["overlap"]:
                return self._python(1 + 1e-7 * data.characters / machine.cores**0.8, 1e8)
            case ["vocab"] if study.vocab:
                distinct = min(data.distinct_words, 1e6)
                learning = 8e-5 * distinct  # more cores do not make it shorter
                return self._python(1 + 1e-7 * data.characters + learning, 1500 * distinct)
            case ["vocab"]:
                return self._python(4 + 2e-8 * data.characters + 2e-5 * data.distinct_words, 5e8)
            case ["tokens"]:
                pieces = data.corpus_pieces(data.encoder(study).tokenizer)
                return self._python(0.5 + 2e-7 * data.characters, 2e8, 2 * pieces)
            case ["init"]:
                source = data.source(study)
                size = data.encoder(study).bytes
                seconds = 2 * self._loading(source) + size * machine.byte_seconds
                return Cost(seconds, 2 * source.bytes + size, size)
            case ["bert"] if study.bert:
                return self._pretraining(study.bert)
            case ["export"]:
                size = data.encoder(study).bytes
                return self._python(0.2) + Cost(2 * size * machine.byte_seconds, 3 * size, size)
            case ["fasttext"] if study.fasttext:
                return self._vectors(study.fasttext, data.text.words)
            case ["bpemb", shape]:
                dim = int(shape.partition("x")[2])
                config = FastTextConfig(dim=dim, buckets=0, method="skipgram")
                return self._vectors(config, 2 * data.text.words)
            case ["flair"] if study.flair:
                return self._character_models(study.flair)
            case ["report"]:
                fits = sum(len(study.tasks_of(system)) for system in study.systems.values())
                return self._python(1 + 0.1 * fits * study.seeds, 2e8)
        raise NotImplementedError(f"no estimate for the stage {name}")

    def _start(self) -> Cost:
        """Each task is read, and each model from outside the run is loaded."""
        study = self.study
        starts = (system.start() for system in study.systems.values())
        models = [self.data.encoder(study, start) for start in starts if start and start.model]
        if study.bert and study.bert.init:
            models += [self.data.source(study)] * (1 if study.vocab else 2)
        reading = self._python(4 + 1e-6 * sum(map(self.data.task_characters, study.tasks)))
        memory = max((2 * model.bytes for model in models), default=0)
        return reading + Cost(sum(map(self._loading, models)), memory)

    def _pretraining(self, config: BertConfig) -> Cost:
        machine = self.machine
        encoder = self.data.encoder(self.study)
        config = config.model_copy(update={"model": encoder.config})
        phases = config.schedule()
        pieces = self.data.corpus_pieces(encoder.tokenizer)
        held_out = self.study.corpus.held_out * pieces if self.study.corpus else 0
        seconds = self._loading(encoder) if config.init else 0
        if config.embeddings == "counted" and not config.init:
            seconds += machine.slowness * 4.5e-6 * min(pieces, _MOST_COUNTED)
        for phase in phases:
            step = machine.pretraining_step(config, encoder.pieces, phase)
            steps = phase.end - phase.start
            # The evaluation is compiled too and, without a warm start, the weights' initialisation.
            seconds += steps * step.seconds + step.compiling * (1.3 if config.init else 1.6)
            rows = min(config.held_out.examples, 1 + held_out / phase.length)
            evaluations = (1 if phase.start else 2) + (steps - 1) // config.held_out.every_steps
            seconds += evaluations * -(-rows // phase.batch_size) * _FORWARD * step.seconds

        checkpoint = _COPIES_IN_A_CHECKPOINT * encoder.bytes
        periodic = config.steps // config.checkpoint.every_steps
        saves = max(periodic + len(phases), seconds / (60 * config.checkpoint.every_minutes))
        seconds += saves * (machine.slowness + checkpoint * machine.byte_seconds)
        kept = min(periodic, config.checkpoint.keep - 1) + len(phases)

        def activations(phase: Phase) -> float:
            rows = phase.batch_size // phase.accumulate
            kept_layers = 2 if config.remat else config.model.layers
            logits = 8 * rows * int(config.masking.budget(phase.length))
            logits *= config.scored_pieces(encoder.pieces)
            return kept_layers * layer_bytes(config.model, rows, phase.length) + logits

        state = 6 * encoder.bytes  # the weights, their gradient, two moments and a copy being saved
        memory = _COMPILER_BYTES + state + max(map(activations, phases))
        return Cost(seconds, memory, kept * checkpoint)

    def _vectors(self, config: FastTextConfig, words: float) -> Cost:
        kept = self.data.distinct_words / config.min_count**0.9
        size = 4 * config.dim * (config.buckets + 2 * kept)
        per_word = 1e-6 + config.dim * (1.3e-8 if config.is_positional else 3e-8)
        training = config.epochs * words * per_word / (config.threads or self.machine.cores) ** 0.7
        seconds = (8 if config.is_positional else 1) + 2e-6 * words + 4e-7 * kept * config.dim
        return self._python(seconds + training) + Cost(size * self.machine.byte_seconds, size, size)

    def _character_models(self, config: FlairConfig) -> Cost:
        inputs = config.embedding + (2 * config.layers - 1) * config.hidden
        parameters = config.hidden * (4 * inputs + _CHARACTERS)
        characters = len(DIRECTIONS) * config.epochs * self.data.characters
        seconds = 6 * parameters * characters * self.machine.lstm_rates().flop
        states = 4 * 16 * config.layers * config.hidden * config.length * config.batch_size
        return self._python(10) + Cost(seconds, 5e8 + 12 * parameters + states)
