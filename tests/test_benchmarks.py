import dataclasses
import functools
import http.server
import shutil
import threading

import pytest
from toy import SAMPLE, SHARED

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.builders import read_benchmark
from tasks.datasets.catalogue import BENCHMARKS
from tasks.datasets.read import read_examples
from tasks.kinds import KINDS

SIZES = {
    "bhtc": (8585, 1857, 1854),
    "bec": (6078, 1302, 1302),
    "ud-basque": (5396, 1798, 1799),
    "eiec": (2552, 842),
    "nerc-id": (2842, 711, 1846),
    "qnli": (1764, 230, 238),
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """`eiec` stands for the sample's files, on a loopback server."""
    folder = shutil.copytree(SAMPLE / "ner", tmp_path / "site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        names = {split: f"{split}.tsv" for split in ("train", "test")}
        own = {split: (name, files.checksum(Path(folder / name))) for split, name in names.items()}
        address = f"http://127.0.0.1:{server.server_port}"
        local = dataclasses.replace(BENCHMARKS["eiec"], address=address, files=own)
        monkeypatch.setitem(BENCHMARKS, "eiec", local)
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
    for name, benchmark in BENCHMARKS.items():
        for (file, checksum), size in zip(benchmark.files.values(), SIZES[name], strict=True):
            path = Path(SHARED / "benchmarks" / benchmark.folder / file)
            assert files.checksum(path) == checksum
            assert 0 <= size - len(read_examples(path, benchmark.kind, benchmark.columns)) <= 2
    splits = read_benchmark("qnli", Path(SHARED / "benchmarks"))
    assert len(splits["test"]) == 238 and len(splits["dev"][0].inputs) == 2
