"""The stages from raw text to an exported BERT."""

import functools
import logging
import os
from collections.abc import Sequence

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.data.pairs import check_documents
from bert_flax.data.store import build_store
from bert_flax.engine.checkpoints import saved_steps, step_folder
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.source import with_shape_of
from bert_flax.pretraining.config import BertConfig
from bert_flax.vocab.tokenizer import Tokenizer
from bert_flax.vocab.train import VocabConfig, train_vocabulary
from tasks.config import Study
from tasks.layout import MODEL_FILES, RunFolder
from tasks.pipeline.cards import CARD, export_card
from tasks.pipeline.corpus import corpus_stage
from tasks.pipeline.embeddings import embedding_stages
from tasks.pipeline.records import Records
from tasks.pipeline.stage import Paused, Stage, settings_of
from tasks.pipeline.warm_start import (
    inherited_vocab_stage,
    init_stage,
    is_tokenizer,
    of_source,
    shaped,
)

log = logging.getLogger(__name__)


def pretraining_stages(study: Study, until: int | None, earlier: dict[str, Stage]) -> list[Stage]:
    corpus, config = earlier["corpus"], study.bert
    if study.vocab:
        vocab = _vocab(study, study.vocab, corpus)
    elif config and config.init:
        vocab = inherited_vocab_stage(study, config, config.init, corpus)
    else:
        return []
    if not config:
        return [vocab]
    needs = [vocab, _tokens(study.folder, config, corpus, vocab)]
    if config.init:
        needs.append(init_stage(study, config, config.init, earlier | {"vocab": vocab}))
    bert = _bert(study, config, until, tuple(needs))
    return [*needs, bert, _export(study, config, bert)]


def _vocab(study: Study, config: VocabConfig, corpus: Stage) -> Stage:
    def build(folder: Path) -> None:
        train_vocabulary(config, Corpus.open(study.folder.corpus), folder, study.language)

    settings = settings_of("vocab", config)
    if config.lossless:  # the language's alphabet gets pieces
        settings["language"] = study.language
    return Stage("vocab", build, settings, needs=(corpus,), is_read=is_tokenizer)


def _tokens(run: RunFolder, config: BertConfig, corpus: Stage, vocab: Stage) -> Stage:
    def build(folder: Path) -> None:
        text = Corpus.open(run.corpus)
        if shaped(config).layout == "pairs":
            check_documents(text)
        build_store(text, Tokenizer.open(run.vocab), folder)

    return Stage("tokens", build, needs=(corpus, vocab))


def _bert(study: Study, config: BertConfig, until: int | None, needs: tuple[Stage, ...]) -> Stage:
    run, weights = study.folder, study.weights

    def check() -> None:
        import jax

        for phase in config.schedule():
            if until is None or phase.start < until:
                phase.check_divides(jax.device_count())
        warmup, steps = config.optimizer.warmup_steps, config.steps - config.embedding_steps
        if warmup >= steps:
            message = "bert.optimizer.warmup_steps is %d, so in %d steps the rate never peaks."
            log.warning(message, warmup, steps)

    def build(folder: Path) -> list[Path]:
        from bert_flax.interop.load import load_pretrained
        from bert_flax.pretraining.train import pretrain

        start = os.fspath(run.init)
        done = pretrain(
            with_shape_of(start, config) if config.init else config,
            Tokenizer.open(run.vocab),
            run.tokens,
            folder,
            seed=study.seed,
            weights=weights,
            until=until,
            initial=lambda: load_pretrained(start).params if config.init else None,
        )
        if done < config.steps:
            raise Paused(f"bert: paused at step {done:,} of {config.steps:,}. Run again to go on.")
        last = files.files_under(step_folder(folder, done) / "params")
        return [folder / "model.json", folder / "tokenizer.json", *last]

    def progress(folder: Path) -> str | None:
        steps = saved_steps(folder)
        return f"step {steps[-1]:,} of {config.steps:,}" if steps else None

    def mends_from(folder: Path, damaged: Sequence[str]) -> str | None:
        whole = [step for step in saved_steps(folder) if not _touches(damaged, step)]
        return f"step {whole[-1]:,}" if whole else None

    def digest(folder: Path) -> str:
        from bert_flax.pretraining.checkpoints import model_checksum

        return model_checksum(folder, config.steps)

    return Stage(
        "bert",
        build,
        study.shared() | settings_of("bert", config),
        detect=functools.partial(of_source, config),
        needs=needs,
        digest=digest,
        extras=("metrics.jsonl", "held_out.jsonl"),
        unchecked=("checkpoints/*", "damaged/*", "tensorboard/*", "model.json", "tokenizer.json"),
        check=check,
        progress=progress,
        mends_from=mends_from,
        is_trained=True,
        uses_devices=True,
        precision=config.precision,
        on_every_host=True,
    )


def _touches(damaged: Sequence[str], step: int) -> bool:
    return any(name.startswith(f"checkpoints/{step}/") for name in damaged)


def _export(study: Study, config: BertConfig, bert: Stage) -> Stage:
    def build(folder: Path) -> list[Path]:
        _write_export(study, config, config.steps, folder)
        return [folder / name for name in MODEL_FILES]

    # The model card is the user's to edit.
    return Stage("export", build, needs=(bert,), unchecked=(CARD,))


def export_checkpoint(study: Study, step: int | None, folder: Path) -> int:
    """Export any kept checkpoint, by default the newest, even while training goes on."""
    if not study.bert:
        raise UserError("The config has no `bert` section.")
    if folder.exists() and (not folder.is_dir() or files.files_under(folder)):
        raise UserError(f"--output: {folder} is not empty.")
    if not (kept := saved_steps(study.folder.bert)):
        raise UserError(f"{study.output / 'bert'} has no checkpoint yet.")
    step = kept[-1] if step is None else step
    records = Records(study.output, needs_inputs=False)
    bert = _bert_alone(study)
    if cause := records.stale_source(bert):
        raise UserError(f"{study.output / 'bert'} is not exported: {cause}.")
    state, detail, damaged = records.status(bert)
    if state == "stale":  # the card and the exported heads are taken from the config
        raise UserError(f"{study.output / 'bert'} was trained with another config: {detail}.")
    if _touches(damaged, step) or {"model.json", "tokenizer.json"}.intersection(damaged):
        raise UserError(f"{detail}.")
    _write_export(study, study.bert, step, folder)
    return step


def _bert_alone(study: Study) -> Stage:
    """The stage `bert` and what it needs, without the tasks."""
    assert study.corpus
    corpus = corpus_stage(study, study.corpus, {name: [] for name in study.tasks}, None)
    earlier = {stage.name: stage for stage in (corpus, *embedding_stages(study, corpus))}
    return next(stage for stage in pretraining_stages(study, None, earlier) if stage.name == "bert")


def _write_export(study: Study, config: BertConfig, step: int, folder: Path) -> None:
    from bert_flax.interop.export import export_model
    from bert_flax.pretraining.checkpoints import read_model

    model, params, tokenizer = read_model(study.folder.bert, step)
    config = config.model_copy(update={"model": model})  # a warm start's is not in the config
    if config.layout == "packed":  # packed rows train neither of these heads
        for part in ("nsp",) if config.init else ("nsp", "pooler"):
            params.pop(part, None)
    export_model(model, params, tokenizer, folder)
    if not (folder / CARD).exists():
        files.write(folder / CARD, export_card(study, config, tokenizer, step))
