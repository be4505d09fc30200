"""The whole config: the sections, each defined beside its code, and how they fit together."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from bert_flax.corpus.build import CorpusConfig
from bert_flax.errors import suggestion
from bert_flax.settings import Name, Settings, UserPath, refusal
from bert_flax.training.config import BertConfig, HostsConfig
from bert_flax.vocab.train import VocabConfig
from tasks.datasets.task import TaskConfig
from tasks.systems.bert import BertSystem
from tasks.systems.system import System

SYSTEMS: dict[str, type[System]] = {"bert": BertSystem}

# The section that configures each stage which a system may read.
_SECTIONS = {"export": "bert"}


def _system(given: Any) -> System:
    if not isinstance(given, dict):
        raise ValueError("expected keys and values, as in {type: bert}")
    if (kind := str(given.get("type", ""))) not in SYSTEMS:
        problem = f"there is no system `{kind[:40]}`" if kind else "this key is required"
        raise refusal("type", f"{problem}. {suggestion(kind, SYSTEMS)}")
    return SYSTEMS[kind].model_validate(given)


def _language(code: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]{2,3}([-_][a-zA-Z0-9]{1,8})*", code):
        raise ValueError(f"expected an ISO 639 code such as eu, but found `{code[:40]}`")
    return code.lower()


class Study(Settings):
    language: Annotated[str, AfterValidator(_language)]
    """An ISO 639 code, such as `eu`."""
    output: UserPath
    """The run folder: a local one, or gs://bucket/folder."""
    seed: int = Field(0, ge=0, lt=2**31 - 1000)
    """Decides BERT's initial weights, pairs, masks and dropout. The splits do not depend on it."""
    platform: Literal["cpu", "gpu", "tpu"] | None = None
    """Refuse to run on anything else."""
    hosts: HostsConfig | None = None
    corpus: CorpusConfig | None = None
    vocab: VocabConfig | None = None
    bert: BertConfig | None = None
    tasks: dict[Name, TaskConfig] = Field({})
    systems: dict[Name, Annotated[System, PlainValidator(_system)]] = Field({})
    seeds: int = Field(5, ge=1, le=1000)
    """How many times each system is fitted to each task, with seeds counting up from `seed`."""

    @model_validator(mode="after")
    def _sections_fit_together(self) -> Self:
        for section, needed in (("vocab", "corpus"), ("bert", "vocab"), ("systems", "tasks")):
            if getattr(self, section) and not getattr(self, needed):
                hint = " (`vocab: {}` takes the paper's settings)" if needed == "vocab" else ""
                raise refusal(section, f"this needs a `{needed}` section too{hint}")
        for name, system in self.systems.items():
            for task in system.tasks or ():
                if task not in self.tasks:
                    message = f"there is no task `{task}`. {suggestion(task, self.tasks)}"
                    raise refusal(f"systems.{name}.tasks", message)
            for section in (_SECTIONS.get(stage, stage) for stage in system.needs()):
                if not getattr(self, section):
                    raise refusal(
                        f"systems.{name}", f"give it a `model`, or add a `{section}` section"
                    )
        return self
