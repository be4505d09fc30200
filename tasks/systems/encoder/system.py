"""A BERT or one of its relatives to fine-tune: this run's, or anyone's."""

import dataclasses
import logging
from typing import ClassVar, Literal

import jax
import numpy as np
from pydantic import Field, PositiveInt

from bert_flax.files import Path
from bert_flax.interop.hub import model_files
from bert_flax.interop.load import Pretrained, load_pretrained
from bert_flax.model.blocks import Compute, Params, initial
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining
from bert_flax.settings import ModelName, Share, unrecorded
from tasks.datasets.task import Task
from tasks.heads.crf import fresh_transitions
from tasks.systems.encoder.fitted import FittedBert
from tasks.systems.fitting.recipes import FineTuning
from tasks.systems.fitting.search import Rates, at_best_rate
from tasks.systems.recurrent.networks import BertHead
from tasks.systems.saving import load_fitted
from tasks.systems.system import System, Workspace

log = logging.getLogger(__name__)

# The paper's for texts, and for words the defaults of the transformers example that it used.
FOR_TEXTS = FineTuning(3, 16, learning_rate=2e-5, warmup=0.1, weight_decay=0.01, epsilon=1e-6)
FOR_WORDS = FineTuning(3, 8, learning_rate=5e-5, warmup=0.0, weight_decay=0.0, epsilon=1e-8)


class BertSystem(System):
    uses_devices: ClassVar[bool] = True

    type: Literal["bert"]
    model: ModelName | None = None
    """A transformers folder or a hub name. The default is the BERT that this run trains."""
    pretrained: bool = True
    """False is a control: the same shape and vocabulary, with random weights."""
    epochs: PositiveInt = 3
    """Passes through the training set."""
    learning_rate: Rates | None = None
    """One, or a list for dev to choose from. The default is 2e-5 for classification and 5e-5
    otherwise. A small model needs more."""
    batch_size: PositiveInt | None = None
    """The default is 16 for classification and 8 otherwise."""
    length: int = Field(128, ge=8)
    """In pieces. A longer text is cut; a longer sentence is labelled in several windows."""
    warmup: Share | None = None
    """The share of the steps over which the rate rises: 0.1 for classification and 0 otherwise."""
    dropout: Share | None = None
    """The default is the model's own."""
    layer_decay: float = Field(1, gt=0, le=1)
    """Each layer's rate is this share of the rate of the layer above."""
    best_epoch: bool = False
    """Keep the epoch that is best on dev, not the last."""
    crf: bool = False
    """For tagging and entities, choose a sentence's labels together."""
    precision: Literal["auto", "bfloat16", "float32"] = unrecorded("auto")
    """As `bert.precision`."""

    def needs(self) -> tuple[str, ...]:
        return () if self.model else ("export",)

    def outside_files(self) -> list[Path]:
        return model_files(self.model) if self.model else []

    def check(self) -> None:
        if self.model and (fresh := load_pretrained(self.model).fresh):
            log.warning("%s has no %s: newly initialised.", self.model, " or ".join(fresh))

    def scores_the_export(self) -> bool:
        return self.pretrained and not self.model

    def fit(self, task: Task, seed: int, run: Workspace) -> FittedBert:
        name = self.model or str(run.folder / "export")
        source = run.once("model", name, lambda: load_pretrained(name))
        whole_text = task.kind == "classification"
        given = self.model_dump(
            include={"epochs", "batch_size", "warmup", "layer_decay"}, exclude_none=True
        )
        recipe = dataclasses.replace(FOR_TEXTS if whole_text else FOR_WORDS, **given)

        def fit(rate: float, seed: int) -> FittedBert:
            start = self._starting(source, len(task.labels), seed)
            if self.crf and not whole_text:
                start["crf"] = fresh_transitions(len(task.labels))
            untrained = self._fitted(source, start, task.labels, whole_text)
            own = dataclasses.replace(recipe, learning_rate=rate)
            return untrained.trained(task, own, seed, self.best_epoch)

        rates = self.learning_rate or (recipe.learning_rate,)
        return at_best_rate(rates, fit, task, seed, run)

    def load(self, folder: Path, run: Workspace) -> FittedBert:
        source = load_pretrained(str(folder))
        if self.crf and not source.labels_texts:
            source.params["crf"] = load_fitted(folder / "crf")[1]["transitions"]
        return self._fitted(source, source.params, source.labels, source.labels_texts)

    def _starting(self, source: Pretrained, labels: int, seed: int) -> Params:
        """The seed draws every weight that was not pre-trained."""
        keys, hidden = jax.random.split(jax.random.key(seed), 3), source.config.hidden

        def dense(key: jax.Array, size: int) -> Params:
            return {"kernel": initial(key, (hidden, size)), "bias": np.zeros(size, np.float32)}

        params = source.params
        if not self.pretrained:
            model = PreTraining(source.config, Compute(), source.vocab_size)
            params = jax.device_get(jax.jit(model.fresh)(keys[0]))
        elif "pooler" in source.fresh:
            params = params | {"pooler": {"dense": dense(keys[1], hidden)}}
        return params | {"classifier": dense(keys[2], labels)}

    def _fitted(
        self, source: Pretrained, params: Params, labels: list[str], whole_text: bool
    ) -> FittedBert:
        config, compute = source.config, choose_compute(jax.local_devices()[0], self.precision)
        if self.dropout is not None:
            config = config.model_copy(update={"dropout": self.dropout, "attention_dropout": None})
        activation = source.family.pooler_activation
        head = BertHead(config, compute, source.vocab_size, len(labels), whole_text, activation)
        used = {
            part: own for part, own in params.items() if part in ("encoder", "classifier", "crf")
        }
        if config.is_modern:
            used["mlm"] = {part: params["mlm"][part] for part in ("dense", "norm")}
        elif whole_text:
            used["pooler"] = params["pooler"]
        tokenizer = source.tokenizer if whole_text else source.tokenizer.for_words()
        length = min(self.length, source.config.positions)
        return FittedBert(head, used, tokenizer, labels, length, source.family)
