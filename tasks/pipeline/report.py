"""The report's stage."""

import logging
from collections.abc import Sequence

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.config import Study
from tasks.layout import REPORT_PAGES, task_stage
from tasks.pipeline.record_file import read_record
from tasks.pipeline.stage import Cost, Stage, with_needs
from tasks.report.outcome import titles_of

log = logging.getLogger(__name__)


def report_stage(
    study: Study,
    earlier: Sequence[Stage],
    results: Sequence[Stage],
    experiments: Sequence[Stage] = (),
) -> Stage:
    """`experiments` are the fits on smaller training sets, and the scores on more tests."""

    def build(folder: Path) -> list[Path]:
        from tasks.report.contents import report_files
        from tasks.report.method import Record

        records = {}
        for stage in with_needs(needs):
            record = read_record(study.output / stage.name)
            if record:  # the run has just checked the stage's settings against it
                records[stage.name] = Record(stage.settings, record.environment)
        contents = report_files(study, folder, records)
        for path in contents:
            if path.exists():
                raise UserError(f"bert-flax has no record of making {path}. Move or rename it.")
        for path, content in contents.items():
            files.write(path, content)
        log.info("report: %s", study.folder.report)
        return [path for path in contents if path.name not in REPORT_PAGES]

    sources = [stage for stage in earlier if stage.name in ("corpus", "overlap", "export")]
    needs = (*sources, *results, *experiments)
    used = {need for result in results for need in result.needs}
    names = set(map(task_stage, study.tasks))
    tasks = [stage for stage in earlier if stage in used and stage.name in names]
    settings = {
        "language": study.language,
        "stages": [stage.name for stage in needs],
        "notes": [task.note for task in study.tasks.values()],
        # As lists, since their order is that of the tables.
        "tasks": [list(pair) for pair in titles_of(study.tasks).items()],
        "systems": [list(pair) for pair in titles_of(study.systems).items()],
    }
    return Stage("report", build, settings, needs=(*needs, *tasks), cost=Cost.SUMMARY)
