"""The stages that train fastText vectors, Flair models and the vectors of `bpemb` systems."""

import dataclasses
import zipfile
from collections.abc import Callable

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from classic_embeddings import extra
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.config import Study
from tasks.layout import EMBEDDING_FILES
from tasks.pipeline.stage import Stage, settings_of
from tasks.systems.recurrent import BpembSystem

_VECTOR_FILES = ("positions.npy", "stats.json", "vectors.bin", "vectors.vec")


def embedding_stages(study: Study, corpus: Stage) -> list[Stage]:
    pieces = {s.needs()[0]: s for s in study.systems.values() if isinstance(s, BpembSystem)}
    return [
        *([_fasttext(study, study.fasttext, corpus)] if study.fasttext else []),
        *([_flair(study, study.flair, corpus)] if study.flair else []),
        *(_bpemb(study, name, system, corpus) for name, system in pieces.items()),
    ]


def _fasttext(study: Study, config: FastTextConfig, corpus: Stage) -> Stage:
    def train(text: Corpus, folder: Path) -> None:
        from classic_embeddings.fasttext.train import train_vectors

        train_vectors(config, text, folder, seed=study.seed, weights=study.weights)

    return dataclasses.replace(
        _vector_stage(study, "fasttext", train, corpus),
        settings=study.shared() | settings_of("fasttext", config),
    )


def _bpemb(study: Study, name: str, system: BpembSystem, corpus: Stage) -> Stage:
    def train(text: Corpus, folder: Path) -> None:
        from classic_embeddings.fasttext.pieces import piece_settings, train_piece_vectors

        config = piece_settings(text, system.dim, system.threads)
        train_piece_vectors(
            system.pieces, config, text, folder, seed=study.seed, weights=study.weights
        )

    return _vector_stage(study, name, train, corpus)


def _vector_stage(
    study: Study, name: str, train: Callable[[Corpus, Path], None], corpus: Stage
) -> Stage:
    outputs = EMBEDDING_FILES[name.partition("/")[0]]

    def build(folder: Path) -> list[Path]:
        # Training writes stats.json last.
        if not all((folder / file).exists() for file in (*outputs, "stats.json")):
            train(Corpus.open(study.folder.corpus), folder)
        checkpoint.remove(folder)
        return [folder / output for output in outputs]

    def progress(folder: Path) -> str | None:
        if (folder / "vectors.bin").exists():
            return "all epochs"
        return "some epochs" if _holds_archive(folder / checkpoint.NAME) else None

    return Stage(
        name,
        build,
        study.shared(),
        needs=(corpus,),
        extras=tuple(file for file in _VECTOR_FILES if file not in outputs),
        unchecked=(checkpoint.NAME, *outputs),
        check=lambda: extra.require("fasttext", "numba"),
        progress=progress,
        is_trained=True,
    )


def _flair(study: Study, config: FlairConfig, corpus: Stage) -> Stage:
    def build(folder: Path) -> list[Path]:
        from classic_embeddings.flair.train import train_language_models

        text = Corpus.open(study.folder.corpus)
        train_language_models(config, text, folder, seed=study.seed, weights=study.weights)
        return [folder / f"{direction}.pt" for direction in DIRECTIONS]

    def progress(folder: Path) -> str | None:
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
        extras=tuple(f"{direction}.json" for direction in DIRECTIONS),
        unchecked=tuple(f"{one}.{kind}" for one in DIRECTIONS for kind in ("checkpoint", "pt")),
        check=lambda: extra.require("flair", "torch"),
        progress=progress,
        is_trained=True,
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
