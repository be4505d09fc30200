"""`bert-flax check`: a rehearsal of a few minutes, which finds faults before days of training."""

import dataclasses
import importlib.metadata
import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

import jax

from bert_flax import files, hub_files
from bert_flax.engine import hosts
from bert_flax.engine.checkpoints import saved_steps
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import needs_login_or_pytorch
from bert_flax.interop.source import source_of
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.rehearsal import rehearse
from bert_flax.settings import Settings, is_folder
from tasks.config import Study
from tasks.pipeline.pretraining import planned_model
from tasks.pipeline.record_file import environment

log = logging.getLogger(__name__)

_SCRATCH = ".check"


def phases_left(study: Study, config: BertConfig, until: int | None) -> list[Phase]:
    """The phases that remain, each cut to the steps that are still to be done."""
    done = max(saved_steps(study.folder.bert), default=0)
    until = until or config.steps
    cut = (
        dataclasses.replace(phase, start=max(done, phase.start), end=min(until, phase.end))
        for phase in config.schedule()
    )
    return [phase for phase in cut if phase.start < phase.end]


def check_here(study: Study, config: BertConfig, phases: list[Phase]) -> dict[str, Any]:
    """Rehearse on this machine. The result has no paths or text, so it can go into a bug report."""
    hosts.start(study.platform, study.hosts)
    config, pieces = planned_model(study, config)
    scratch = study.output / _SCRATCH
    is_new = not study.output.exists()
    hosts.on_lead(lambda: files.remove_folder(scratch))  # a killed check may have left it
    try:
        rehearsal = rehearse(config, pieces, phases, scratch)
    finally:
        if hosts.is_lead():
            files.remove_folder(scratch)
            if is_new:
                files.remove_empty_folders(study.output)
    versions = environment(uses_devices=True, precision=config.precision)
    return {
        "device": versions.pop("device"),
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "precision": versions.pop("precision"),
        "output": "bucket" if files.is_remote(study.output) else "disk",
        "pieces": pieces,
        **dataclasses.asdict(rehearsal),
        "hours_left": sum(phase.hours_left for phase in rehearsal.phases),
        "versions": versions | _plugins(),
        "bert": config.model_dump(mode="json", exclude={"init"}),
    }


def check_for_tpu(study: Study, config: BertConfig | None, tpu: Tpu, until: int | None) -> None:
    """Refuse what would fail only on the TPU, which lacks your files, your login and PyTorch."""
    if not files.is_remote(study.output):
        raise UserError(
            f"output: {study.output} would be on the TPU's own disk, which is lost when the TPU is "
            "pre-empted or deleted. Name a folder in a bucket, as in `output: gs://my-bucket/run`."
        )
    _check_workers_have_inputs(study)
    if not config:
        return
    for phase in phases_left(study, config, until):
        phase.check_divides(tpu.devices)
    name = config.init and source_of(config.init)
    if name and (problem := needs_login_or_pytorch(name)):
        raise UserError(
            f"bert.init.model: {name} {problem}, which a TPU's workers lack. Save a copy with "
            "transformers' `save_pretrained`, model and tokenizer, upload that folder to your "
            "bucket, and name it here."
        )


def _check_workers_have_inputs(study: Study) -> None:
    """A worker has only the buckets, and a copy of the files that git tracks in this checkout."""
    tracked = _tracked_files()
    for_later = _unused_in_pretraining(study)
    for key, path in _paths("", study.model_copy(update={"output": None})):
        is_needed = not key.startswith(for_later)
        if hub_files.is_on_hub(path):
            continue
        if files.is_remote(path):
            if is_needed and not files.matching(path):
                raise UserError(f"{key}: there is no file at {path}. Upload it first.")
            continue
        named = set(files.matching(path))
        if named and named <= tracked:
            continue
        problem = (
            f"{key}: the TPU's workers will not have {path}. Upload it with `gcloud storage cp "
            "--recursive`, and give its gs:// path here."
        )
        if is_needed:
            raise UserError(problem)
        log.warning("%s As it is, the TPU can run only the stages up to `export`.", problem)


def _unused_in_pretraining(study: Study) -> tuple[str, ...]:
    """How the keys begin that only the evaluation reads, if the config also pre-trains."""
    if not (study.bert and study.corpus):
        return ()
    is_built = files.matching(study.folder.corpus / "stats.json")
    needed = study.corpus.named_tasks if is_built else study.corpus.guarded_tasks
    unused = [f"tasks.{name}." for name in study.tasks if name not in needed]
    if len(unused) == len(study.tasks):
        unused.append("data_dir")
    return ("systems.", *unused)


def _paths(key: str, value: Any) -> Iterator[tuple[str, Path]]:
    """Every file or folder that a part of a config names, with its dotted key."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_folder(value)):
        yield key, Path(value)
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if isinstance(value, Settings | dict):
        for name, inner in dict(value).items():
            yield from _paths(f"{key}.{name}".removeprefix("."), inner)


def _tracked_files() -> set[Path]:
    """As `checkout_files` in scripts/tpu/common.sh lists them. Outside a checkout, none."""
    if not shutil.which("git"):
        return set()
    command = ["git", "ls-files", "-z", "--", ":/", ":/!.venv", ":/!runs"]
    listing = subprocess.run(command, capture_output=True, check=False).stdout
    return {Path(os.path.abspath(name)) for name in os.fsdecode(listing).split("\0") if name}


def _plugins() -> dict[str, str]:
    """The versions of the packages through which JAX reaches its devices and storage."""
    names = ((package.name, package.version) for package in importlib.metadata.distributions())
    prefixes = "jaxlib", "libtpu", "jax-cuda", "nvidia-cudnn", "orbax", "gcsfs"
    return dict(sorted(pair for pair in names if pair[0].startswith(prefixes)))
