"""The stages of a warm start: the vocabulary that it inherits, and the weights it begins with."""

import functools
from typing import Any

from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import model_files, pin
from bert_flax.interop.source import source_of, source_tokenizer, with_shape_of
from bert_flax.language import Language
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.alphabet import language_of, warn_of_lost
from bert_flax.vocab.counts import count_words
from bert_flax.vocab.inherit import trim
from bert_flax.vocab.measure import measure, save_vocabulary
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.config import Study
from tasks.pipeline.stage import Stage, flattened, settings_of


def is_tokenizer(name: str) -> bool:
    """Of a vocabulary's files, later stages read only this."""
    return name == "tokenizer.json"


def inherited_vocab_stage(
    study: Study, config: BertConfig, init: InitConfig, corpus: Stage
) -> Stage:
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
    settings = {f"bert.init.{key}": value for key, value in chosen.items()}
    check = functools.partial(_check, config, init)
    inputs = functools.partial(_inputs, init)
    return Stage(
        "vocab",
        build,
        settings,
        detect=functools.partial(of_source, config),
        inputs=inputs,
        needs=(corpus,),
        is_read=is_tokenizer,
        check=check,
    )


def _trimmed(source: Tokenizer, corpus: Corpus, language: Language, in_use: Path) -> Tokenizer:
    """The trimmed vocabulary.

    A run that began with a vocabulary trimmed without the language's alphabet gets that one again,
    so that its weights stay valid.
    """
    tokenizer = trim(source, corpus, language.alphabet)
    if in_use.exists() and in_use.read_bytes() != tokenizer.definition.encode():
        plain = trim(source, corpus, None)
        return plain if in_use.read_bytes() == plain.definition.encode() else tokenizer
    return tokenizer


def init_stage(
    study: Study, config: BertConfig, init: InitConfig, earlier: dict[str, Stage]
) -> Stage:
    """A transformers folder with the model as it is before step 1."""
    run, by_vectors = study.folder, init.new_pieces == "fasttext"

    def build(folder: Path) -> None:
        from bert_flax.interop.export import export_model
        from bert_flax.interop.warm_start import starting_weights
        from classic_embeddings.fasttext.vectors import load_vectors

        name, text = source_of(init), Corpus.open(run.corpus)
        measure(source_tokenizer(name), text, title=f"init: with {name}'s vocabulary")
        similar = None
        if by_vectors:
            similar = count_words(text)[0], load_vectors(run.vectors).__getitem__
        shape, tokenizer = shaped(config).model, Tokenizer.open(run.vocab)
        params = starting_weights(init, shape, tokenizer, study.seed, similar)
        export_model(shape, params, tokenizer, folder)

    # The keys on training the embeddings first affect pre-training, not the initial weights.
    settings = {
        key: value
        for key, value in settings_of("bert", config).items()
        if key.startswith(("bert.init.", "bert.model.")) and "embedding" not in key
    }
    vectors = ["fasttext"] if by_vectors else []
    return Stage(
        "init",
        build,
        settings | {"seed": study.seed},
        detect=functools.partial(of_source, config),
        inputs=functools.partial(_inputs, init),
        needs=tuple(earlier[name] for name in ("corpus", "vocab", *vectors)),
        check=functools.partial(_check, config, init),
        uses_devices=True,
    )


def of_source(config: BertConfig) -> dict[str, Any]:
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
    if (init := config.init) and not pieces:
        if init.vocabulary == "trim" and (study.folder.vocab / "stats.json").exists():
            pieces = Tokenizer.open(study.folder.vocab).size
        else:
            pieces = source_tokenizer(source_of(init)).size
    return shaped(config), pieces


def _check(config: BertConfig, init: InitConfig) -> None:
    from bert_flax.interop.warm_start import check_source

    pin(init)
    check_source(config, init)


def _inputs(init: InitConfig) -> dict[str, list[Path]]:
    if not is_folder(name := source_of(init)):
        return {}
    if not (found := model_files(name)):
        raise UserError(f"bert.init: there is no model in {name}. If it has moved, say where to.")
    return {"bert.init.model": found}
