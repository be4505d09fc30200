"""`bert-flax plan --tpu`: pre-training's time and memory on a TPU that is not attached."""

import dataclasses
import logging
from typing import Any

from bert_flax import files
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining import plan
from bert_flax.pretraining.config import BertConfig
from tasks.study.config import Study
from tasks.study.warm_start import planned_model

log = logging.getLogger(__name__)


def plan_for_tpu(study: Study, config: BertConfig, name: str, utilisation: float) -> dict[str, Any]:
    """What `--json` prints."""
    if not files.is_remote(study.output):
        log.info("To run this on a rented TPU, `output` must be in a bucket: see `check --tpu`.")
    config, pieces = planned_model(study, config)
    tpu, mesh = Tpu.named(name), plan.absent_tpu(name) if plan.has_compiler() else None
    phases = (
        plan.plan_phase(config, pieces, one, tpu, mesh, utilisation) for one in config.schedule()
    )
    return {
        "tpu": name,
        "cores": tpu.devices,
        "compiled": mesh is not None,
        "utilisation": utilisation,
        "phases": [dataclasses.asdict(phase) for phase in phases],
    }
