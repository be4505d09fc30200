"""Taking one stage from whatever state it is in to done, without losing earlier work."""

import functools
import logging
from collections.abc import Sequence

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.training import hosts
from tasks.study.config import Study
from tasks.study.records import Records, Status
from tasks.study.stage import Stage

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, study: Study, force: bool) -> None:
        self._study, self._force = study, force
        self._records = Records(study.output)
        self._old: Path | None = None  # where the stage in hand has just been moved
        self.skipped = 0

    def check(self, stages: list[Stage], named: Sequence[str]) -> list[str]:
        """Find every fault that can be found beforehand, and name the stages to leave unbuilt."""
        found = self._records.survey(stages)
        pending: list[Stage] = []
        spared = []
        for stage, status in found.items():
            self._refuse_if_stale(stage, status)
            users = (found[user].state for user in stages if stage in user.needs)
            is_wanted = stage.name in named or any(state != "done" for state in users)
            # Deleting checkpoints after the export must not start the training again.
            if status.state == "damaged" and not (stage.repeatable or is_wanted):
                log.warning("%s: %s, but nothing more needs it.", stage.name, status.detail)
                spared.append(stage.name)
            elif status.state == "damaged" and not (stage.repeatable or stage.mends or self._force):
                raise UserError(
                    f"{self._study.output / stage.name} is damaged: {status.detail}. Put it back, "
                    "or pass --force to train it anew, and to redo what was made from it."
                )
            elif status.state != "done" or any(need in pending for need in stage.needs):
                pending.append(stage)
        for check in dict.fromkeys(stage.check for stage in pending):
            check()
        return spared

    def run(self, stage: Stage) -> None:
        if not hosts.on_lead(functools.partial(self._prepare, stage)):
            self.skipped += 1
        elif stage.on_every_host:
            outputs = self._build(stage)
            hosts.on_lead(lambda: self._records.finish(stage, outputs))
        else:
            hosts.on_lead(lambda: self._records.finish(stage, self._build(stage)))

    def _refuse_if_stale(self, stage: Stage, status: Status) -> None:
        if status.state == "stale" and not self._force:
            raise UserError(
                f"{self._study.output / stage.name} is stale: {status.detail}. Undo the change, "
                "choose another `output`, or pass --force to move it to old/ and build it anew."
            )

    def _prepare(self, stage: Stage) -> bool:
        """Ready the folder, and say whether there is anything to build."""
        folder, status = self._study.output / stage.name, self._records.status(stage)
        self._refuse_if_stale(stage, status)
        self._old = None
        if status.state == "done":
            return False
        if status.state == "damaged":
            log.warning("%s: %s, so it is built again.", folder, status.detail)
        can_mend = status.state == "damaged" and stage.mends and stage.progress(folder)
        if status.state in ("stale", "damaged") and not can_mend:
            files.make_folder(folder)
            for name in stage.beside:
                if (path := self._study.output / name).exists():
                    files.move(path, folder / name)
            self._old = files.set_aside(folder, self._study.output / "old" / stage.name)
            log.info("%s: moved to %s", stage.name, self._old)
        elif stage.is_disposable:
            for path in self._records.outputs(stage):  # the user's own files stay
                path.unlink(missing_ok=True)
        elif status.state == "missing" and stage.repeatable and self._records.is_begun(stage):
            folder.rmtree()  # the scraps of an attempt; never where weights might lie
        self._records.begin(stage)
        return True

    def _build(self, stage: Stage) -> Sequence[Path] | None:
        folder = self._study.output / stage.name
        try:
            return stage.build(folder)
        except UserError:
            if self._old and not stage.progress(folder):
                folder.rmtree()
                files.move(self._old, folder)
                log.info("%s: the earlier output is back in its place", stage.name)
            raise
