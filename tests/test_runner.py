"""The records, the runner and the scheduler, on stages that only copy a few bytes."""

import dataclasses
import shutil
from concurrent.futures import Future

import pytest

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.pipeline.executors import JobResult
from tasks.pipeline.record_file import StageRecord, digest, write_record
from tasks.pipeline.records import Records
from tasks.pipeline.runner import Runner
from tasks.pipeline.stage import Cost, Paused, Stage, input_files, with_needs

FIT = "results/bert/ner/seed-0"
CHAIN = ["corpus", "vocab", "bert", "export", FIT, "report"]


class Fakes:
    """A chain from a text file to a report. Each stage copies what it needs into its outputs."""

    def __init__(self, folder):
        self.run = Path(folder / "run")
        self.source = folder / "news.txt"
        self.source.write_text("Kaixo")
        self.built = []
        self.stages = {}
        self.before_end = {}  # by stage, what else its build does
        self.add("corpus", ["train/news.txt", "report.md"], inputs=self._inputs)
        self.add("vocab", ["tokenizer.json"], "corpus", settings={"vocab.size": 10})
        self.add("bert", ["checkpoints/2/params"], "vocab", cost=Cost.TRAINING, progress=last_step)
        self.add("export", ["config.json"], "bert")
        self.add(FIT, ["scores.json", "model/weights"], "export", cost=Cost.FIT)
        self.add("report", ["summary.tex"], FIT, cost=Cost.SUMMARY)

    def add(self, name, outputs, *needs, **fields):
        self.stages[name] = {"outputs": outputs, "needs": needs, **fields}

    def all(self):
        stages = {}
        for name, given in self.stages.items():
            fields = {key: value for key, value in given.items() if key != "outputs"}
            for key in ("needs", "after"):
                fields[key] = tuple(stages[other] for other in given.get(key, ()))
            stages[name] = Stage(name, lambda folder, name=name: self.build(name), **fields)
        return stages

    def build(self, name):
        self.built.append(name)
        given = self.stages[name]
        read = [self.run / need / self.stages[need]["outputs"][0] for need in given["needs"]]
        content = "".join(path.read_text().strip() for path in read or [self.source])
        outputs = [self.run / name / output for output in given["outputs"]]
        above = [self.run / page[3:] for page in self.all()[name].files.above]
        for path in (*outputs, *above):
            files.write(path, f"{content}{given.get('settings', '')}")
        self.before_end.get(name, lambda: None)()
        return outputs

    def call(self, *named, force=False, executor=None):
        """Run the named stages, or all, and return the names of those that were built."""
        self.built = []
        stages = self.all()
        wanted = with_needs([stages[name] for name in named or stages])
        runner = Runner(self.run, list(stages.values()), wanted, named, force)
        runner.check()
        runner.run(executor)
        return self.built

    def refuse(self, *named, force=False):
        with pytest.raises(UserError) as error:
            self.call(*named, force=force)
        return str(error.value)

    def not_done(self):
        survey = Records(self.run).survey(list(self.all().values()))
        states = {stage.name: status.state for stage, status in survey.items()}
        return {name: state for name, state in states.items() if state != "done"}

    def contents(self, name=""):
        return {path: path.read_bytes() for path in files.files_under(self.run / name)}

    def _inputs(self):
        return input_files({"corpus.sources.0.path": Path(self.source)})


def last_step(folder, damaged):
    names = [files.relative(path, folder) for path in files.matching(folder / "checkpoints/*/*")]
    steps = [name.split("/")[1] for name in names if name not in damaged]
    return f"step {steps[-1]}" if steps else None


def raising(error):
    def fail():
        raise error

    return fail


@pytest.fixture
def fakes(tmp_path):
    return Fakes(tmp_path)


@pytest.fixture
def done(fakes):
    assert fakes.call() == CHAIN
    return fakes


def test_a_second_run_builds_and_changes_nothing(done):
    before = done.contents()
    assert done.call() == [] and done.contents() == before and not done.not_done()


def test_every_check_comes_before_any_work(fakes):
    fakes.stages[FIT]["check"] = raising(UserError("No such model."))
    assert fakes.refuse() == "No such model." and not fakes.built


def test_a_changed_setting_needs_force_and_the_old_files_are_kept(done):
    weights = (done.run / "bert/checkpoints/2/params").read_bytes()
    done.stages["vocab"]["settings"] = {"vocab.size": 20}
    assert done.not_done() == dict.fromkeys(CHAIN[1:5], "stale") | {"report": "missing"}
    message = done.refuse()
    assert "vocab.size was 10 and is now 20" in message
    assert message.endswith("also train anew: bert.") and not done.built
    assert done.call(force=True) == CHAIN[1:]
    assert (done.run / "old/bert-1/checkpoints/2/params").read_bytes() == weights


@pytest.mark.parametrize("name", ["corpus", "vocab", "export"])
def test_a_lost_stage_that_comes_back_the_same_leaves_the_others_done(done, name):
    shutil.rmtree(done.run / name)
    assert done.not_done() == {name: "missing"}
    assert done.call() == [name] and not (done.run / "old").exists()


@pytest.mark.parametrize("force", [False, True])
def test_one_that_comes_back_different_costs_no_weights(done, tmp_path, force):
    shutil.move(done.run / "corpus", tmp_path / "backup")
    done.before_end["corpus"] = lambda: files.write(done.run / "corpus/train/news.txt", "Agur")
    before = done.contents("bert")
    message = done.refuse(force=force)
    assert "another corpus" in message and "What is trained (bert) is untouched" in message
    assert done.contents("bert") == before

    shutil.rmtree(done.run / "corpus")
    shutil.move(tmp_path / "backup", done.run / "corpus")
    assert not done.not_done()


def test_an_output_that_nothing_reads_may_come_back_different(done):
    (done.run / "corpus/report.md").unlink()
    done.before_end["corpus"] = lambda: files.write(done.run / "corpus/report.md", "Other")
    assert done.call() == ["corpus"] and not done.not_done()


def test_a_change_that_keeps_the_size_is_noticed(done):
    (done.run / "corpus/train/news.txt").write_text("Keixo")
    assert done.not_done() == {"corpus": "damaged"}


def test_a_new_name_of_an_input_matters_if_it_changes_the_format(done):
    done.source = done.source.rename(done.source.with_name("other.txt"))
    assert not done.not_done()
    done.source = done.source.rename(done.source.with_name("other.html"))
    assert "now read in another format" in done.refuse()


def test_deleted_checkpoints_are_not_trained_again_for_nothing(done):
    shutil.rmtree(done.run / "bert/checkpoints")
    assert done.call() == []
    done.source.write_text("Kaixo\n")  # another file, but the same corpus
    assert done.call("export", force=True) == ["corpus"]


@pytest.mark.parametrize("named", [[], ["bert"], ["export"], [FIT]])
def test_a_damaged_export_starts_no_training(done, named):
    shutil.rmtree(done.run / "bert/checkpoints")
    (done.run / "export/config.json").unlink()
    before = done.contents()
    message = done.refuse(*named)
    assert "bert is damaged" in message and "--force to train it anew" in message
    assert done.contents() == before


def test_a_refusal_names_the_training_that_force_would_repeat(done):
    shutil.rmtree(done.run / "bert/checkpoints")
    (done.run / "export/config.json").unlink()
    done.stages = {"tasks/ner": {"outputs": ["test.jsonl"], "needs": ()}, **done.stages}
    done.call("tasks/ner")
    done.stages["tasks/ner"]["settings"] = {"tasks.ner.folds": 5}
    assert "would also train anew: bert" in done.refuse()


def test_damaged_weights_are_repaired_from_an_earlier_step_only_if_asked(done):
    files.write(done.run / "bert/checkpoints/1/params", "Earlier")
    (done.run / "bert/checkpoints/2/params").write_text("Cut")
    (done.run / "export/config.json").unlink()
    assert "go on from step 1" in done.refuse()
    assert done.call("bert") == ["bert"]
    assert (done.run / "bert/checkpoints/1/params").read_text() == "Earlier"
    assert done.not_done() == {"export": "damaged"}


def test_a_paused_run_goes_on_unless_its_checkpoints_are_lost(fakes):
    fakes.before_end["bert"] = raising(Paused())
    with pytest.raises(Paused):
        fakes.call()
    assert fakes.not_done()["bert"] == "partial"
    shutil.move(fakes.run / "bert/checkpoints", fakes.run / "backup")
    assert "its checkpoint (step 2) is gone" in fakes.refuse()
    shutil.move(fakes.run / "backup", fakes.run / "bert/checkpoints")
    fakes.before_end.clear()
    assert fakes.call() == CHAIN[2:] and not (fakes.run / "old").exists()


def test_a_fit_is_never_fitted_again_unasked_but_its_model_may_be_removed(done):
    (done.run / FIT / "model/weights").unlink()
    assert "pass --force to fit it anew" in done.refuse()
    shutil.rmtree(done.run / FIT / "model")
    assert done.call() == []


def test_a_need_that_was_added_later_makes_nothing_stale(done):
    seed = "results/bert/ner/seed-1"
    labels = "soft-labels/bert/ner/all"
    done.add(labels, ["0.jsonl"], FIT)
    done.call()
    del done.stages[labels]
    done.add(seed, ["scores.json"], "export", progress=lambda folder, damaged: "step 1")
    done.add(labels, ["0.jsonl"], FIT, seed)
    Records(done.run).begin(done.all()[seed], is_here=True)
    assert done.not_done() == {seed: "partial"}


def test_what_was_made_from_a_summary_that_will_change_is_stale(done):
    vote = "results/vote/ner/seed-0"
    labels = "soft-labels/vote/ner/all"
    done.add(vote, ["scores.json"], FIT, cost=Cost.SUMMARY, settings={"voters": 2})
    done.add(labels, ["0.jsonl"], vote)
    done.call()
    done.stages[vote]["settings"] = {"voters": 3}
    assert done.not_done() == {vote: "missing", labels: "stale"}


def test_a_summary_is_withdrawn_before_its_source_is_replaced(done):
    done.stages[FIT]["settings"] = {"systems.bert.epochs": 4}
    done.before_end[FIT] = raising(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        done.call(force=True)
    assert not (done.run / "report/summary.tex").exists()
    assert not (done.run / "report.html").exists()


def test_the_users_files_stay_and_an_edited_summary_is_kept(done):
    added = ["report/mine.tex", "corpus/train/notes.md", f"{FIT}/model/a.txt"]
    for name in added:
        (done.run / name).write_text("Nirea")
    table = (done.run / "report/summary.tex").read_text()
    (done.run / "report/summary.tex").write_text("Edited")
    assert done.call() == ["report"]
    assert (done.run / "report/summary.tex").read_text() == table
    assert (done.run / "old/report-1/summary.tex").read_text() == "Edited"

    done.source.write_text("Agur")
    assert done.call(force=True) == CHAIN
    assert (done.run / "old/corpus-1/train/news.txt").read_text() == "Kaixo"
    assert all((done.run / name).read_text() == "Nirea" for name in added)


def test_a_cut_page_above_the_folder_is_written_again(done):
    page = (done.run / "report.html").read_text()
    (done.run / "report.html").write_text(page[:2])
    assert done.not_done() == {"report": "damaged"}
    assert done.call() == ["report"] and (done.run / "report.html").read_text() == page


def test_the_pages_of_the_first_format_count_as_ours_though_it_did_not_list_them(done):
    table = done.run / "report/summary.tex"
    outputs = {table.name: files.size(table)}
    whole = digest([table.name, files.checksum(table)])
    write_record(table.parent, StageRecord({}, {}, {}, outputs=outputs, digest=whole, version=1))
    assert done.not_done() == {"report": "damaged"}  # only its ending shows that a page is whole
    for page in done.all()["report"].files.above:
        files.write(done.run / page[3:], "<html></html>\n")
    assert not done.not_done()
    Runner(done.run, [], []).withdraw(done.all()["report"])
    assert not (done.run / "report.html").exists() and not (done.run / "old").exists()


def test_files_that_have_no_record_are_not_written_over(fakes):
    files.write(fakes.run / "vocab/tokenizer.json", "Nirea")
    assert "no record of making" in fakes.refuse()
    assert (fakes.run / "vocab/tokenizer.json").read_text() == "Nirea"


def test_a_refused_build_leaves_nothing_behind(fakes):
    fakes.before_end["corpus"] = raising(UserError("Too small."))
    fakes.refuse()
    assert [path.name for path in fakes.contents("corpus")] == ["stage.json"]


def test_a_refused_build_puts_the_earlier_output_back(done):
    before = done.contents("corpus")
    done.source.write_text("Agur")
    done.before_end["corpus"] = raising(UserError("Too small."))
    done.refuse("corpus", force=True)
    assert done.contents("corpus") == before


def test_a_file_that_is_added_during_a_stopped_build_stays(fakes):
    def stop():
        files.write(fakes.run / "corpus/SOURCES.md", "Nirea")
        raise KeyboardInterrupt

    fakes.before_end["corpus"] = stop
    with pytest.raises(KeyboardInterrupt):
        fakes.call()
    fakes.before_end.clear()
    assert fakes.call() == CHAIN
    assert (fakes.run / "corpus/SOURCES.md").read_text() == "Nirea"


@pytest.mark.parametrize("name", ["stage.json", ".stage.json"])
def test_either_copy_of_a_record_restores_the_other(done, name):
    record = (done.run / "bert" / name).read_bytes()
    (done.run / "bert" / name).write_text("")
    assert done.call() == [] and (done.run / "bert" / name).read_bytes() == record


def test_a_file_is_read_again_only_when_its_stamp_changes(done, monkeypatch):
    read = []
    checksum = files.checksum
    monkeypatch.setattr(files, "checksum", lambda path: read.append(path.name) or checksum(path))
    files.write(done.run / "vocab/tokenizer.json", (done.run / "vocab/tokenizer.json").read_bytes())
    assert done.call() == [] and read == ["tokenizer.json"]


@dataclasses.dataclass
class InProcess:
    """An executor that does each job when it is submitted."""

    fakes: Fakes

    def jobs_at_once(self):
        return 2

    def submit(self, job):
        stage = self.fakes.all()[job.stage]
        future = Future()
        try:
            if job.part:
                stage.parts(job.part[1])[job.part[0]]()
                future.set_result(JobResult())
            else:
                future.set_result(JobResult(stage.build(self.fakes.run / stage.name)))
        except UserError as error:
            future.set_result(JobResult(error=error))
        return future


@pytest.mark.parametrize("as_jobs", [False, True])
def test_a_failed_fit_stops_its_other_seeds_and_its_users_but_no_other(fakes, as_jobs):
    del fakes.stages["report"]
    fakes.add("results/bert/ner/seed-1", ["scores.json"], "export", after=[FIT])
    fakes.add("results/vote/ner/seed-0", ["scores.json"], FIT)
    fakes.add("results/bert/topic/seed-0", ["scores.json"], "export")
    fakes.before_end[FIT] = raising(UserError("It diverged."))
    with pytest.raises(UserError, match="It diverged"):
        fakes.call(executor=InProcess(fakes) if as_jobs else None)
    assert fakes.built[4:] == [FIT, "results/bert/topic/seed-0"]
    assert set(fakes.not_done()) == {FIT, "results/bert/ner/seed-1", "results/vote/ner/seed-0"}


def test_the_parts_of_a_job_come_before_it_and_a_failed_one_fails_it(fakes):
    def parts(width):
        return [lambda number=number: fakes.built.append(number) for number in range(width)]

    fakes.stages[FIT]["parts"] = lambda width: [*parts(1), raising(UserError("No memory."))]
    with pytest.raises(UserError, match="No memory"):
        fakes.call(executor=InProcess(fakes))
    assert FIT not in fakes.built
    fakes.stages[FIT]["parts"] = parts
    assert fakes.call(executor=InProcess(fakes)) == [0, 1, FIT, "report"]
