"""`bert-flax check`: a rehearsal of a few minutes, which finds faults before days of training."""

import dataclasses
import importlib.metadata
import logging
from typing import Any

import jax

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.engine.checkpoints import saved_steps
from bert_flax.errors import UserError
from bert_flax.interop.hub import needs_login_or_pytorch
from bert_flax.interop.source import source_of
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.rehearsal import rehearse
from tasks.study.config import Study
from tasks.study.environment import environment
from tasks.study.warm_start import planned_model

log = logging.getLogger(__name__)

_SCRATCH = ".check"


def phases_left(study: Study, config: BertConfig, until: int | None) -> list[Phase]:
    """The phases that remain, each cut to the steps that are still to be done."""
    done, until = max(saved_steps(study.folder.bert), default=0), until or config.steps
    cut = (
        dataclasses.replace(phase, start=max(done, phase.start), end=min(until, phase.end))
        for phase in config.schedule()
    )
    return [phase for phase in cut if phase.start < phase.end]


def check_here(study: Study, config: BertConfig, phases: list[Phase]) -> dict[str, Any]:
    """Rehearse on this machine. The result has no paths or text, so it can go into a bug report."""
    hosts.start(study.platform, study.hosts)
    config, pieces = planned_model(study, config)
    scratch, is_new = study.output / _SCRATCH, not study.output.exists()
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


def check_for_tpu(study: Study, config: BertConfig, tpu: Tpu, until: int | None) -> None:
    """Refuse what would fail only on the TPU, which has neither your login nor PyTorch."""
    for phase in phases_left(study, config, until):
        phase.check_divides(tpu.devices)
    if config.init and (problem := needs_login_or_pytorch(name := source_of(config.init))):
        raise UserError(
            f"bert.init.model: {name} {problem}, which a TPU's workers lack. Save a copy with "
            "transformers' `save_pretrained`, model and tokenizer, upload that folder to your "
            "bucket, and name it here."
        )


def _plugins() -> dict[str, str]:
    """The versions of the packages through which JAX reaches its devices and storage."""
    names = ((one.name, one.version) for one in importlib.metadata.distributions())
    prefixes = "jaxlib", "libtpu", "jax-cuda", "nvidia-cudnn", "orbax", "gcsfs"
    return dict(sorted(pair for pair in names if pair[0].startswith(prefixes)))
