"""The stages of a warm start: the vocabulary that it inherits, and the weights it begins with."""

import functools

from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop import warm_start
from bert_flax.interop.export import export_model
from bert_flax.interop.hub import model_files
from bert_flax.settings import is_folder
from bert_flax.training.config import BertConfig, InitConfig
from bert_flax.vocab.counts import count_words
from bert_flax.vocab.inherit import check_inheritable, inherit
from bert_flax.vocab.measure import measure, save_vocabulary
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.study.config import Study
from tasks.study.stage import Stage, settings_of


def inherited_vocab_stage(
    study: Study, config: BertConfig, init: InitConfig, corpus: Stage
) -> Stage:
    def build(folder: Path) -> None:
        text = Corpus.open(study.output / "corpus")
        source = warm_start.source_tokenizer(warm_start.source_of(init))
        save_vocabulary(inherit(source, text if init.vocabulary == "trim" else None), text, folder)

    chosen = init.model_dump(mode="json", include={"model", "vocabulary"})
    settings = {f"bert.init.{key}": value for key, value in chosen.items()}
    inputs, check = functools.partial(_inputs, init), functools.partial(_check, config, init)
    return Stage("vocab", build, settings, inputs, needs=(corpus,), check=check)


def init_stage(
    study: Study, config: BertConfig, init: InitConfig, earlier: dict[str, Stage]
) -> Stage:
    """A transformers folder with the model as it is before step 1."""
    run, by_vectors = study.output, init.new_pieces == "fasttext"

    def build(folder: Path) -> None:
        from classic_embeddings.fasttext.vectors import load_vectors

        name, text = warm_start.source_of(init), Corpus.open(run / "corpus")
        measure(warm_start.source_tokenizer(name), text, title=f"init: with {name}'s vocabulary")
        similar = None
        if by_vectors:
            similar = count_words(text)[0], load_vectors(run / "fasttext/vectors.bin").__getitem__
        shape, tokenizer = (
            warm_start.with_shape_of(name, config).model,
            Tokenizer.open(run / "vocab"),
        )
        params = warm_start.starting_weights(init, shape, tokenizer, study.seed, similar)
        export_model(shape, params, tokenizer, folder)

    settings = settings_of("bert.init", init)
    settings = {key: value for key, value in settings.items() if "embedding" not in key}
    given = config.model.model_dump(mode="json", exclude_unset=True)
    return Stage(
        "init",
        build,
        settings | {"seed": study.seed} | {f"bert.model.{key}": given[key] for key in given},
        functools.partial(_inputs, init),
        needs=tuple(earlier[name] for name in ("corpus", "vocab", *["fasttext"] * by_vectors)),
        check=functools.partial(_check, config, init),
        uses_devices=True,
    )


def planned_model(study: Study, config: BertConfig) -> tuple[BertConfig, int]:
    """The config with its shape filled in, and its pieces. Before trimming, that is all of them."""
    pieces = study.vocab.size if study.vocab else 0
    if not config.init:
        return config, pieces
    name, stored = warm_start.source_of(config.init), study.output / "vocab"
    if not pieces and config.init.vocabulary == "trim" and (stored / "stats.json").exists():
        pieces = Tokenizer.open(stored).size
    return warm_start.with_shape_of(name, config), pieces or warm_start.source_tokenizer(name).size


def _inputs(init: InitConfig) -> dict[str, list[Path]]:
    if not is_folder(name := warm_start.source_of(init)):
        return {}
    if not (found := model_files(name)):
        raise UserError(f"bert.init: there is no model in {name}.")
    return {"bert.init.model": found}


def _check(config: BertConfig, init: InitConfig) -> None:
    name = warm_start.source_of(init)
    warm_start.with_shape_of(name, config)
    tokenizer = warm_start.source_tokenizer(name)
    if init.vocabulary != "new":
        check_inheritable(name, tokenizer)
