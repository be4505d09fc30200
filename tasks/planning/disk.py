"""The disk that each stage fills, and the check of it before a run."""

import itertools
import shutil
from collections.abc import Sequence

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.config import Study
from tasks.layout import Result, Variant
from tasks.pipeline.stage import Stage
from tasks.planning.workload import Text, Workload
from tasks.systems.encoder import BertSystem

_COPIES_IN_A_CHECKPOINT = 3  # the weights, and the optimiser's two moments


def stage_bytes(name: str, study: Study, work: Workload) -> float:
    """What a stage leaves on the disk. Models that are not encoders are too small to count."""
    if result := Result.of(name):
        system = study.systems[result.system]
        variant = Variant.of(result.task)
        only_pools_folds = variant.size and not variant.fold and study.tasks[variant.task].folds
        if isinstance(system, BertSystem) and not only_pools_folds:
            return work.encoder_of(study, system).bytes
        return 0
    match name:
        case "corpus":
            return work.text_bytes
        case "tokens":
            return 2 * work.corpus_pieces(work.encoder(study).tokenizer)
        case "init" | "export":
            return work.encoder(study).bytes
        case "bert" if study.bert:
            saves = study.bert.steps // study.bert.checkpoint.every_steps
            kept = min(saves, study.bert.checkpoint.keep - 1) + len(study.bert.schedule())
            return kept * _COPIES_IN_A_CHECKPOINT * work.encoder(study).bytes
        case "fasttext" if study.fasttext:
            words = work.distinct_words / study.fasttext.min_count
            return 4 * study.fasttext.dim * (study.fasttext.buckets + 2 * words)
    return 0


def free_bytes(folder: Path) -> int | None:
    """The room on the disk where this folder is or will be. None for a bucket, or if unknown."""
    if files.is_remote(folder):
        return None
    nearest = next((path for path in (folder, *folder.parents) if path.exists()), folder)
    try:
        usage = shutil.disk_usage(nearest)
    except OSError:
        return None
    return usage.free if usage.total else None  # some network disks give zeros


def check_disk(study: Study, pending: Sequence[Stage], until: int | None) -> None:
    """Refuse a run whose models alone would not fit. No text is read, and none is counted."""
    free = free_bytes(study.output)
    if free is None:
        return
    names = [stage.name for stage in pending]
    if until and "bert" in names:  # the run may pause there
        names = list(itertools.takewhile(lambda name: name != "export", names))
    without_text = Workload(Text.joined([]), {})
    if study.vocab:  # its `size` is only an upper limit
        without_text.learnt = without_text.stand_in(0)
    needed = 0.0
    for name in names:
        try:
            # Checkpoints are compressed and may be skipped, so only the last weights are certain.
            least = stage_bytes("export" if name == "bert" else name, study, without_text)
        except UserError:  # its model is yet to be written. If it is lost, the stage will say so.
            continue
        if least:
            needed += max(0, least - _bytes_in(study.output / name))
    if needed > free:
        raise UserError(no_room(study, "at least", needed, free))


def no_room(study: Study, how_sure: str, needed: float, free: int) -> str:
    return (
        f"output: the stages that are left need {how_sure} {_size(needed)}, but the disk of "
        f"{study.output} has only {_size(free)} free. Make room, choose another `output`, or fit "
        "fewer `seeds`: each keeps a whole model."
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _bytes_in(folder: Path) -> int:
    paths = files.files_under(folder) if folder.is_dir() else []
    return sum(path.stat().length for path in paths)
