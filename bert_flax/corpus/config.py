"""The `corpus` section."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from bert_flax.corpus.sentences import SentenceConfig
from bert_flax.corpus.sources import Source
from bert_flax.settings import Internal, Settings, refusal, unrecorded


class CleanConfig(Settings):
    """The filters, in the order in which they run. [The corpus](corpus.md) has their rules."""

    mojibake: bool = True
    """Mend text that was encoded twice, as `Ã±` for `ñ`."""
    unicode: bool = True
    """Put the text in NFC."""
    control: bool = True
    """Remove control and invisible formatting characters."""
    markup: bool = True
    """Remove what is left of HTML and wiki markup."""
    junk: bool = True
    """Drop paragraphs that are mostly not words."""
    language: bool = True
    """Drop paragraphs that are clearly in another language."""
    holes: bool = True
    """Drop sentences in which a wiki template or a formula stood for words."""
    boilerplate: bool = True
    """Drop paragraphs that recur in ten different documents."""
    duplicates: bool = True
    """Keep only the first of identical documents, across all sources."""
    near_duplicates: bool = True
    """Keep only the first of documents that share three quarters of their five-word runs."""


class CorpusConfig(Settings):
    sources: tuple[Source, ...] = Field(min_length=1)
    held_out: float = Field(0.01, gt=0, le=0.5)
    """The share of documents kept from training, to measure held-out loss."""
    clean: CleanConfig = CleanConfig()
    sentences: SentenceConfig = SentenceConfig()
    remove_overlap: tuple[str, ...] | None = None
    """The tasks whose dev and test sentences are taken out. The default is every task that the
    config has when the corpus is built. With a list, a change to one of them makes it stale."""
    tasks_when_built: Internal[tuple[str, ...]] = unrecorded(())
    task_text: tuple[str, ...] = ()
    """The tasks whose training texts are added, each as a source `task-NAME`. Their dev and test
    sentences are taken out."""
    workers: PositiveInt | None = unrecorded(None, le=1024)
    """The default is every core, or one for a small corpus. The result is the same."""

    @model_validator(mode="before")
    @classmethod
    def _tasks_are_named(cls, given: Any) -> Any:
        for key in ("remove_overlap", "task_text"):
            if isinstance(given, dict) and given.get(key) is True:
                reason = "so that adding one later leaves the corpus as it is"
                raise refusal(key, f"list the tasks, as in [topic, ner], {reason}")
        return given

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [source.name.lower() for source in self.sources]
        taken = [name.lower() for name in self.task_sources]
        for index, name in enumerate(names):
            if name in (*taken, *names[:index]):
                raise refusal(f"sources.{index}.name", f"two sources are called `{name}`")
        return self

    @property
    def task_sources(self) -> dict[str, str]:
        """The tasks of `task_text`, by the name of their source."""
        return {task_source(task): task for task in self.task_text}

    @property
    def guarded_tasks(self) -> tuple[str, ...]:
        """The tasks whose dev and test sentences are taken out of the corpus."""
        return tuple(dict.fromkeys(self._removed + self.task_text))

    @property
    def named_tasks(self) -> tuple[str, ...]:
        """Those of `guarded_tasks` that the config lists."""
        return tuple(dict.fromkeys((self.remove_overlap or ()) + self.task_text))

    @property
    def _removed(self) -> tuple[str, ...]:
        return self.tasks_when_built if self.remove_overlap is None else self.remove_overlap

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | {"remove_overlap": list(self._removed)}


def task_source(task: str) -> str:
    """The name of the source that has a task's training texts."""
    return f"task-{task}"
