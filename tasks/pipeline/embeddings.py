"""The stages that train fastText vectors, Flair models and the vectors of `bpemb` systems."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from classic_embeddings import extra
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from tasks.config import Study
from tasks.pipeline.stage import Cost, Stage, settings_of


def embedding_stages(study: Study, corpus: Stage) -> list[Stage]:
    stages = []
    if study.fasttext:
        stages.append(_fasttext(study, study.fasttext, corpus))
    if study.flair:
        stages.append(_flair(study, study.flair, corpus))
    users = {need: system for system in study.systems.values() for need in system.needs()}
    for name, system in users.items():
        if name.startswith("bpemb/"):
            stages.append(_vectors(study, name, system.train_vectors, {}, corpus))
    return stages


def _fasttext(study: Study, config: FastTextConfig, corpus: Stage) -> Stage:
    def train(text: Corpus, folder: Path, **shared: Any) -> None:
        from classic_embeddings.fasttext.train import train_vectors

        train_vectors(config, text, folder, **shared)

    return _vectors(study, "fasttext", train, settings_of("fasttext", config), corpus)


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
