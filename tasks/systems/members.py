"""The stored fits that other systems are made from: a blend's, an ensemble's and a student's."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.settings import listed, refusal
from tasks.kinds import Kind
from tasks.layout import FitKey, ResultFolder, Variant
from tasks.systems.system import Config, Fitted, System, Workspace

Names = Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]


class StoredFit(NamedTuple):
    key: FitKey
    system: System
    folder: ResultFolder

    def scores(self) -> dict[str, Any]:
        return files.read_json(self.folder.scores, version=1)

    def model(self, user: str = "another system") -> Path:
        """Its model's folder, which may have been removed to save room."""
        if not self.folder.model.exists():
            raise UserError(
                f"{self.folder.model} is missing, and {user} needs it. "
                f"Remove {self.folder.path}, and run again."
            )
        return self.folder.model

    def load(self, kind: Kind, run: Workspace) -> Fitted:
        return self.system.resolve(kind).load(self.model(), run)


def stored_fits(config: Config, name: str, variant: Variant) -> list[StoredFit]:
    """Every seed of a system."""
    system = config.systems[name]
    keys = (variant.fit(name, seed) for seed in config.seeds_of(system))
    return [StoredFit(key, system, config.folder.fit(key)) for key in keys]


def best_on_dev(fits: Iterable[StoredFit], kind: Kind) -> StoredFit:
    return max(fits, key=lambda fit: fit.scores()["dev"][kind.headlines[0]])


def member_named(key: str, name: str, config: Config) -> System:
    """The system that a config's `key` names, if it has fits to use."""
    if name not in config.systems:
        others = (other for other in config.systems if key != f"systems.{other}.of")
        raise refusal(key, f"there is no system `{name}`. {suggestion(name, others)}")
    if not config.systems[name].has_model:
        raise refusal(key, f"`{name}` cannot vote, be blended or teach: it has no model")
    return config.systems[name]


class Combination(System):
    """One run over all the seeds of its members. It trains nothing."""

    covered = ("of",)

    if TYPE_CHECKING:  # each subclass documents its own
        of: Names

    _fits: Mapping[str, list[StoredFit]] = PrivateAttr({})  # by task

    def made_from(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.of))

    def link(self, key: str, config: Config) -> Self:
        if self.seeds:
            raise refusal(f"{key}.seeds", "this is one run, over the seeds of its members")
        fits: dict[str, list[StoredFit]] = {}
        for name in self.made_from():
            for task in config.tasks_of(member_named(f"{key}.of", name, config)):
                for variant in config.variants_of(task):
                    fits.setdefault(variant.name, []).extend(stored_fits(config, name, variant))
        tasks = self.tasks or tuple(task for task in config.tasks if task in fits)
        for task in set(tasks) - fits.keys():
            raise refusal(f"{key}.of", f"none of these does `{task}`")
        linked = self.model_copy(update={"tasks": tasks, "seeds": 1})
        linked._fits = fits
        return linked

    def voters(self, task: str) -> list[str]:
        return [fit.key.stage for fit in self._fits.get(task, ())]

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return tuple(self.voters(task)) if task else ()

    def _fits_of(self, stages: Iterable[str]) -> list[StoredFit]:
        known = {fit.key.stage: fit for fits in self._fits.values() for fit in fits}
        return [known[stage] for stage in stages]
