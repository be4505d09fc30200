import dataclasses
import functools
import http.server
import re
import shutil
import sys
import threading

import pytest
from toy import SAMPLE, SHARED, command
from toy_treebank import conllu

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.builders import BertFlaxBenchmarks, read_benchmark
from tasks.data.catalogue import (
    File,
    all_benchmarks,
    basque_benchmarks,
    benchmark_named,
    benchmarks_for,
    bibtex,
    family_benchmarks,
)
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS

SIZES = {
    "bhtc": (8585, 1857, 1854),
    "bec": (6078, 1302, 1302),
    "ud-basque": (5396, 1798, 1799),
    "eiec": (2552, 842),
    "nerc-id": (2842, 711, 1846),
    "qnli": (1764, 230, 238),
    "nerc-od": (3553, 601, 598),
    "intent": (3418, 1904, 1087),
    "slot": (3418, 1900, 1088),
    "vaxx": (864, 206, 312),
    "coref": (986, 320, 587),
    "wic": (None, 600, 1400),
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """`eiec` stands for the sample's files, on a loopback server."""
    folder = shutil.copytree(SAMPLE / "ner", tmp_path / "site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        names = {split: f"{split}.tsv" for split in ("train", "test")}
        own = {s: (File(name, files.checksum(Path(folder / name))),) for s, name in names.items()}
        address = f"http://127.0.0.1:{server.server_port}"
        local = dataclasses.replace(benchmark_named("eiec"), address=address, files=own)
        monkeypatch.setitem(basque_benchmarks(), "eiec", local)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def test_a_benchmark_downloads_once_and_keeps_its_order(served):
    expected = {
        s: read_examples(Path(served / f"{s}.tsv"), KINDS["entities"]) for s in ("train", "test")
    }
    assert read_benchmark("eiec", None) == expected
    shutil.rmtree(served)
    assert read_benchmark("eiec", None) == expected


def test_a_benchmark_needs_no_array_record(served, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("array_record")]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, "array_record", None)
    assert read_benchmark("eiec", None)["test"]
    shards = (files.cache() / "tfds").glob("*/eiec/1.0.0/*-of-*")
    assert {shard.suffix.partition("-")[0] for shard in shards} == {".parquet"}


@pytest.mark.skipif(sys.platform != "linux", reason="ArrayRecord exists only for Linux")
def test_a_benchmark_that_was_prepared_as_array_records_still_opens(served):
    import tensorflow_datasets as tfds

    builder = BertFlaxBenchmarks(
        benchmark_named("eiec"), None, data_dir=files.cache() / "tfds", file_format="array_record"
    )
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    expected = read_examples(Path(served / "test.tsv"), KINDS["entities"])
    shutil.rmtree(served)
    files.remove_folder(files.cache() / "benchmarks")  # the first release kept no downloads
    assert read_benchmark("eiec", None)["test"] == expected


@pytest.mark.parametrize("line", [" O", "O", " B-PER"])
def test_a_benchmark_loads_though_a_line_has_a_tag_and_no_word(tmp_path, line):
    folder = tmp_path / benchmark_named("masakhaner2:xho").folder
    folder.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        (folder / f"{split}.txt").write_text(f"UThemba B-PER\n{line}\nuhambile O\n\n" * 2)
    sentence = (("UThemba", "uhambile"), ("B-PER", "O"))
    assert read_benchmark("masakhaner2:xho", Path(tmp_path))["train"] == [sentence] * 2


def test_a_failed_or_changed_download_says_which_file_goes_where(served, project):
    (served / "train.tsv").write_text("Beste\tO\n")
    with pytest.raises(UserError, match=r"train.tsv is not the published file"):
        read_benchmark("eiec", None)
    (served / "train.tsv").unlink()
    settings = [
        "evaluate",
        "--set",
        "tasks.ner=null",
        "tasks.a.benchmark=EIEC",
        "systems.bert.type=majority",
    ]
    settings += ["systems.bert.epochs=null", "systems.bert.length=null"]
    assert "as DIR/eiec/train.tsv, and set `data_dir: DIR`" in project.refuse("run", *settings)
    settings.append(f"data_dir={project.folder}")
    assert f"save it as {project.folder}/eiec/train.tsv" in project.refuse("run", *settings)
    shutil.copytree(SAMPLE / "ner", project.folder / "eiec")
    assert "train, " in project.succeed("run", *settings).err


@pytest.mark.skipif(not SHARED.exists(), reason="the public Basque data is absent")
def test_the_real_files_are_the_pinned_ones():
    for name, benchmark in basque_benchmarks().items():
        for (file,), size in zip(benchmark.files.values(), SIZES[name], strict=True):
            if size:
                path = benchmark.path(file, Path(SHARED / "benchmarks"))
                assert files.checksum(path) == file.sha256
                assert 0 <= size - len(read_examples(path, benchmark.kind, benchmark.columns)) <= 2
    splits = read_benchmark("qnli", Path(SHARED / "benchmarks"))
    assert len(splits["test"]) == 238 and len(splits["dev"][0].inputs) == 2


@pytest.mark.skipif(not SHARED.exists(), reason="the public Igbo data is absent")
@pytest.mark.parametrize(
    ("name", "folder", "sizes"),
    [
        ("masakhaner:ibo", "ner", [2235, 320, 638]),
        ("masakhapos:ibo", "pos", [803, 160, 642]),
        ("SIB200:ibo_latn", "topic", [701, 99, 204]),
    ],
)
def test_the_families_read_their_real_files(tmp_path, name, folder, sizes):
    shutil.copytree(SHARED / "igbo" / folder, tmp_path / benchmark_named(name).folder)
    assert list(map(len, read_benchmark(name, Path(tmp_path)).values())) == sizes


def test_a_treebank_downloads_as_trees_or_as_tags_and_keeps_its_multiword_tokens(
    served, project, monkeypatch
):
    published = benchmark_named("ud:wo_wtb")
    for split, (file,) in published.files.items():
        (served / file.name).write_text(conllu(20, split))
    local = dataclasses.replace(published, address=benchmark_named("eiec").address)
    monkeypatch.setitem(family_benchmarks(), "ud:wo_wtb", local)
    project.config.write_text(
        "language: es\noutput: run\nseeds: 1\nsystems: {majority: {type: majority}}\n"
        'tasks: {trees: {benchmark: "ud:wo_wtb"}, pos: {benchmark: "ud:wo_wtb", kind: tagging}}\n'
    )
    assert "has 20 items here and 1,188 as published" in project.succeed("run", "evaluate").err
    shutil.rmtree(served)
    for task in ("trees", "pos"):
        text = "Ana mira el gato del vecino."
        written = project.succeed("predict", "majority", task, text, "--to", "conllu").out
        assert "5-6\tdel\t" in written and "6\tel\t" in written


def test_a_benchmarks_documents_stay_whole_in_its_folds(tmp_path):
    benchmark = benchmark_named("ud:wo_wtb")
    (tmp_path / benchmark.folder).mkdir(parents=True)
    for split, (file,) in benchmark.files.items():
        sentences = conllu(12, split).strip().split("\n\n")
        marked = (("" if n % 4 else "# newdoc\n") + one for n, one in enumerate(sentences))
        benchmark.path(file, Path(tmp_path)).write_text("\n\n".join(marked) + "\n\n")
    task = Task.read("trees", TaskConfig(benchmark="ud:wo_wtb", folds=3), Path(tmp_path))
    assert len(set(task.documents)) == len(set(zip(task.documents, task.folds, strict=True))) == 9


def test_a_web_page_in_place_of_a_file_is_refused(served, monkeypatch):
    local = dataclasses.replace(benchmark_named("eiec"), files={"train": (File("train.tsv"),)})
    monkeypatch.setitem(basque_benchmarks(), "eiec", local)
    (served / "train.tsv").write_text("<!DOCTYPE html>\n<p>Sign in</p>\n")
    with pytest.raises(UserError, match="it is a web page"):
        read_benchmark("eiec", None)


def test_every_benchmark_is_pinned_and_can_be_cited():
    for benchmark in all_benchmarks():
        assert re.search(r"/([0-9a-f]{8,40}|r2\.\d+)(/|$)", benchmark.address), benchmark.name
        assert benchmark.licence and all(bibtex(key)[0] == "@" for key in benchmark.references)


@pytest.mark.parametrize("code", ["wo", "wol", "wo-SN"])
def test_a_language_finds_its_benchmarks_by_any_of_its_codes(code):
    assert {benchmark.name for benchmark in benchmarks_for(code)} == {
        *("ud:wo_wtb", "masakhaner:wol", "masakhaner2:wol", "masakhapos:wol", "sib200:wol_Latn")
    }


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("ud:wolof", "Did you mean `ud:wo_wtb`?"),
        ("sib200:wo", "Did you mean `sib200:wol_Latn`?"),
        ("masakhaner", "Add a language"),
        ("masakhaner:eus", "lacks that language"),
        ("ud:ja_bccwj", "published without its words"),
    ],
)
def test_a_wrong_name_leads_to_the_right_one(name, advice):
    with pytest.raises(UserError, match=re.escape(advice)):
        benchmark_named(name)


def test_init_takes_a_benchmark_as_a_task(served, offline_laptop):
    outcome = command("init", SAMPLE / "corpus", "--language", "eu", "--task", "ner=eiec")
    assert "\n  ner: {benchmark: eiec}\n" in outcome.out and "eiec: {" not in outcome.out
