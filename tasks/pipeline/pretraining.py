"""The stages that learn from the corpus: a vocabulary, BERT, word vectors and Flair's models."""

import functools
import logging
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.data.samplers import check_documents
from bert_flax.data.store import build_store
from bert_flax.engine.checkpoints import saved_steps, step_folder
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import model_files, pin
from bert_flax.interop.source import source_of, source_tokenizer, with_shape_of
from bert_flax.language import Language
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.settings import flattened, is_folder
from bert_flax.vocab.alphabet import language_of, warn_of_lost
from bert_flax.vocab.inherit import trim
from bert_flax.vocab.tokenizer import Tokenizer
from bert_flax.vocab.train import (
    VocabConfig,
    count_words,
    measure,
    save_vocabulary,
    train_vocabulary,
)
from classic_embeddings import extra
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.config import Study
from tasks.layout import CARD, MODEL_FILES, RunFolder
from tasks.pipeline.stage import Cost, Input, Paused, Stage, settings_of
from tasks.report.cards import export_card
from tasks.systems.recurrent import BpembSystem

log = logging.getLogger(__name__)


def pretraining_stages(study: Study, until: int | None, corpus: Stage) -> list[Stage]:
    embeddings = {stage.name: stage for stage in _embeddings(study, corpus)}
    config = study.bert
    if study.vocab:
        vocab = _vocab(study, study.vocab, corpus)
    elif config and config.init:
        vocab = _inherited_vocab(study, config, config.init, corpus)
    else:
        return [*embeddings.values()]
    if not config:
        return [vocab, *embeddings.values()]
    needs = [vocab, _tokens(study.folder, config, corpus, vocab)]
    if config.init:
        vectors = [embeddings["fasttext"]] if config.init.new_pieces == "fasttext" else []
        needs.append(_init(study, config, config.init, (corpus, vocab, *vectors)))
    bert = _bert(study, config, until, tuple(needs))
    return [_export(study, config, bert), *embeddings.values()]


def _vocab(study: Study, config: VocabConfig, corpus: Stage) -> Stage:
    def build(folder: Path) -> None:
        train_vocabulary(config, Corpus.open(study.folder.corpus), folder, study.language)

    settings = settings_of("vocab", config)
    if config.lossless:  # the language's alphabet gets pieces
        settings["language"] = study.language
    return Stage("vocab", build, settings, needs=(corpus,))


def _tokens(run: RunFolder, config: BertConfig, corpus: Stage, vocab: Stage) -> Stage:
    def build(folder: Path) -> None:
        text = Corpus.open(run.corpus)
        if shaped(config).layout == "pairs":
            check_documents(text)
        build_store(text, Tokenizer.open(run.vocab), folder)

    return Stage("tokens", build, needs=(corpus, vocab))


def _bert(study: Study, config: BertConfig, until: int | None, needs: tuple[Stage, ...]) -> Stage:
    run = study.folder

    def check() -> None:
        import jax

        for phase in config.schedule():
            if until is None or phase.start < until:
                phase.check_divides(jax.device_count())
        warmup = config.optimizer.warmup_steps
        steps = config.steps - config.embedding_steps
        if warmup >= steps:
            message = "bert.optimizer.warmup_steps is %d, so in %d steps the rate never peaks."
            log.warning(message, warmup, steps)

    def build(folder: Path) -> list[Path]:
        from bert_flax.interop.weights import load_pretrained
        from bert_flax.pretraining.train import pretrain

        start = os.fspath(run.init)
        done = pretrain(
            with_shape_of(start, config) if config.init else config,
            Tokenizer.open(run.vocab),
            run.tokens,
            folder,
            seed=study.seed,
            weights=study.weights,
            until=until,
            initial=lambda: load_pretrained(start).params if config.init else None,
        )
        if done < config.steps:
            raise Paused(f"bert: paused at step {done:,} of {config.steps:,}. Run again to go on.")
        last = files.files_under(step_folder(folder, done) / "params")
        return [folder / "model.json", folder / "tokenizer.json", *last]

    def progress(folder: Path, damaged: Sequence[str]) -> str | None:
        whole = [step for step in saved_steps(folder) if not touches(damaged, step)]
        return f"step {whole[-1]:,} of {config.steps:,}" if whole else None

    def digest(folder: Path) -> str:
        from bert_flax.pretraining.train import model_checksum

        return model_checksum(folder, config.steps)

    return Stage(
        "bert",
        build,
        study.shared() | settings_of("bert", config),
        detect=functools.partial(_of_source, config),
        needs=needs,
        digest=digest,
        cost=Cost.TRAINING,
        check=check,
        progress=progress,
        uses_devices=True,
        precision=config.precision,
    )


def touches(damaged: Sequence[str], step: int) -> bool:
    return any(name.startswith(f"checkpoints/{step}/") for name in damaged)


def _export(study: Study, config: BertConfig, bert: Stage) -> Stage:
    def build(folder: Path) -> list[Path]:
        write_export(study, config, config.steps, folder)
        return [folder / name for name in MODEL_FILES]

    return Stage("export", build, needs=(bert,))


def write_export(study: Study, config: BertConfig, step: int, folder: Path) -> None:
    from bert_flax.interop.weights import export_model
    from bert_flax.pretraining.train import read_model

    model, params, tokenizer = read_model(study.folder.bert, step)
    config = config.model_copy(update={"model": model})  # a warm start's is not in the config
    if config.layout == "packed":  # packed rows train neither of these heads
        for part in ("nsp",) if config.init else ("nsp", "pooler"):
            params.pop(part, None)
    export_model(model, params, tokenizer, folder)
    if not (folder / CARD).exists():
        files.write(folder / CARD, export_card(study, config, tokenizer, step))


def _inherited_vocab(study: Study, config: BertConfig, init: InitConfig, corpus: Stage) -> Stage:
    def build(folder: Path) -> None:
        text = Corpus.open(study.folder.corpus)
        source = source_tokenizer(source_of(init))
        language = language_of(text, study.language)
        tokenizer = source.with_bert_pairs()
        if init.vocabulary == "trim":
            tokenizer = _trimmed(source, text, language, study.folder.init / "tokenizer.json")
        save_vocabulary(tokenizer, text, folder)
        warn_of_lost(tokenizer, language, "`vocabulary: new` with a lossless `vocab` keeps them.")

    chosen = init.model_dump(mode="json", include={"model", "revision", "vocabulary"})
    return Stage(
        "vocab",
        build,
        dict(flattened(chosen, "bert.init.")),
        inputs=functools.partial(_source_files, init),
        needs=(corpus,),
        detect=functools.partial(_of_source, config),
        check=functools.partial(_check_source, config, init),
    )


def _trimmed(source: Tokenizer, corpus: Corpus, language: Language, in_use: Path) -> Tokenizer:
    """A run that began without the language's alphabet goes on so, or its weights would be lost."""
    tokenizer = trim(source, corpus, language.alphabet)
    if in_use.exists() and in_use.read_bytes() != tokenizer.definition.encode():
        plain = trim(source, corpus, None)
        return plain if in_use.read_bytes() == plain.definition.encode() else tokenizer
    return tokenizer


def _init(study: Study, config: BertConfig, init: InitConfig, needs: tuple[Stage, ...]) -> Stage:
    """A transformers folder with the model as it is before step 1."""
    run = study.folder

    def build(folder: Path) -> None:
        from bert_flax.interop.warm_start import starting_weights
        from bert_flax.interop.weights import export_model
        from classic_embeddings.fasttext.vectors import load_vectors

        name = source_of(init)
        text = Corpus.open(run.corpus)
        measure(source_tokenizer(name), text, title=f"init: with {name}'s vocabulary")
        similar = None
        if init.new_pieces == "fasttext":
            similar = count_words(text)[0], load_vectors(run.vectors).__getitem__
        shape = shaped(config).model
        tokenizer = Tokenizer.open(run.vocab)
        params = starting_weights(init, shape, tokenizer, study.seed, similar)
        export_model(shape, params, tokenizer, folder)

    # The keys on training the embeddings first affect pre-training, not the initial weights.
    settings = {
        key: value
        for key, value in settings_of("bert", config).items()
        if key.startswith(("bert.init.", "bert.model.")) and "embedding" not in key
    }
    return Stage(
        "init",
        build,
        settings | {"seed": study.seed},
        detect=functools.partial(_of_source, config),
        inputs=functools.partial(_source_files, init),
        needs=needs,
        check=functools.partial(_check_source, config, init),
        uses_devices=True,
    )


def _of_source(config: BertConfig) -> dict[str, Any]:
    """What a warm start takes from the model that it starts from: its commit and its shape."""
    if not config.init:
        return {}
    commit = pin(config.init)
    bare = shaped(config.model_copy(update={"model": ModelConfig(), "examples": None}))
    shape = bare.model.model_dump(mode="json")
    shape["attention_dropout"] = bare.model.attention_rate
    detected = dict(flattened({"model": shape, "examples": bare.layout}, "bert."))
    return detected | ({"bert.init.revision": commit} if commit else {})


def shaped(config: BertConfig) -> BertConfig:
    """The config with the shape of the model that it starts from, if any."""
    init = config.init
    return with_shape_of(source_of(init), config) if init else config


def planned_model(study: Study, config: BertConfig) -> tuple[BertConfig, int]:
    """The config with its shape filled in, and the size of its vocabulary.

    Until the vocabulary has been trimmed, the size is that of the source model's.
    """
    pieces = study.vocab.size if study.vocab else 0
    if config.init and not pieces:
        if config.init.vocabulary == "trim" and (study.folder.vocab / "stats.json").exists():
            pieces = Tokenizer.open(study.folder.vocab).size
        else:
            pieces = source_tokenizer(source_of(config.init)).size
    return shaped(config), pieces


def _check_source(config: BertConfig, init: InitConfig) -> None:
    from bert_flax.interop.warm_start import check_source

    pin(init)
    check_source(config, init)


def _source_files(init: InitConfig) -> dict[str, Input]:
    name = source_of(init)
    if not is_folder(name):
        return {}
    paths = model_files(name)
    if not paths:
        raise UserError(f"bert.init: there is no model in {name}. If it has moved, say where to.")
    return {"bert.init.model": Input(paths)}


def _embeddings(study: Study, corpus: Stage) -> Iterator[Stage]:
    def train_fasttext(*arguments: Any, **shared: Any) -> None:
        from classic_embeddings.fasttext.train import train_vectors

        assert study.fasttext
        train_vectors(study.fasttext, *arguments, **shared)

    if study.fasttext:
        settings = settings_of("fasttext", study.fasttext)
        yield _vectors(study, "fasttext", train_fasttext, settings, corpus)
    if study.flair:
        yield _flair(study, study.flair, corpus)
    users = {need: system for system in study.systems.values() for need in system.needs()}
    for name, system in users.items():
        if isinstance(system, BpembSystem):
            yield _vectors(study, name, system.train_vectors, {}, corpus)


def _vectors(
    study: Study, name: str, train: Callable[..., None], settings: Mapping[str, Any], corpus: Stage
) -> Stage:
    def build(folder: Path) -> list[Path]:
        outputs = study.folder.embedding_files(name)
        # Training writes stats.json last.
        if not all(path.exists() for path in (*outputs, folder / "stats.json")):
            train(Corpus.open(study.folder.corpus), folder, seed=study.seed, weights=study.weights)
        checkpoint.remove(folder)
        return outputs

    def progress(folder: Path, damaged: Sequence[str]) -> str | None:
        if damaged:
            return None
        if (folder / "vectors.bin").exists():
            return "all epochs"
        return "some epochs" if _holds_archive(folder / checkpoint.NAME) else None

    return Stage(
        name,
        build,
        {**study.shared(), **settings},
        needs=(corpus,),
        cost=Cost.TRAINING,
        check=lambda: extra.require("fasttext", "numba"),
        progress=progress,
    )


def _flair(study: Study, config: FlairConfig, corpus: Stage) -> Stage:
    def build(folder: Path) -> list[Path]:
        from classic_embeddings.flair.train import train_language_models

        text = Corpus.open(study.folder.corpus)
        train_language_models(config, text, folder, seed=study.seed, weights=study.weights)
        return study.folder.embedding_files("flair")

    def progress(folder: Path, damaged: Sequence[str]) -> str | None:
        if damaged:
            return None
        begun = [
            direction
            for direction in DIRECTIONS
            for kind in ("checkpoint", "pt")
            if _holds_archive(folder / f"{direction}.{kind}")
        ]
        if "backward" in begun:  # so the forward model was finished
            for name in ("forward.pt", "forward.json"):
                if not (folder / name).exists():
                    raise files.Damaged(f"{name} is missing")
        return f"as far as the {begun[-1]} model" if begun else None

    return Stage(
        "flair",
        build,
        study.shared() | settings_of("flair", config),
        needs=(corpus,),
        cost=Cost.TRAINING,
        check=lambda: extra.require("flair", "torch"),
        progress=progress,
    )


def _holds_archive(path: Path) -> bool:
    """Whether the file exists. Raises `files.Damaged` if it is truncated.

    NumPy and PyTorch save ZIP archives, whose index comes last, so a truncated one has none.
    """
    if not path.exists():
        return False
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise files.Damaged(f"{path.name} is cut short")
    return True
