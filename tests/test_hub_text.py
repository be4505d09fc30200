"""Text from the Hugging Face hub, here a stand-in on loopback, and `words` on any source."""

import gzip
import json
import random
import re

import huggingface_hub.hf_api
import pyarrow.parquet
import pytest
import stand_in_hub
from toy import SAMPLE, command, refusal

import tasks
from bert_flax import hub_files
from bert_flax.corpus.formats import read
from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import read_stats
from bert_flax.errors import HubUnreachable, UserError
from bert_flax.files import Path
from tasks.pipeline.loading import load_study
from tasks.planning import hub_text

WEB, WIKIPEDIA = hub_text.WEB.repository, hub_text.WIKIPEDIA.repository
BLOCK = 1 << 14
CONFIG = """\
language: eu
output: run
corpus:
  sources: [{name: web, path: "hf://datasets/a/b/data", words: 3000}]
  held_out: 0.1
"""


def forget():
    """As a new process would."""
    hub_files.origin.cache_clear()
    hub_files._listing.cache_clear()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with stand_in_hub.running() as hub:
        template = hub.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.address)
        monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(
            "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "kept"
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.setattr(hub_files, "_BLOCK", BLOCK)
        monkeypatch.setattr(hub_files, "_WAITS", (0, 0))
        monkeypatch.setattr(read, "_LEAST_SHARE", 500)
        forget()
        yield hub
    forget()


def articles(count, seed=0):
    """Sentences of the sample's words."""
    draw = random.Random(seed)
    words = re.findall(r"\b[a-z]{3,}\b", (SAMPLE / "topic/train.jsonl").read_text())
    sentences = (" ".join(draw.choices(words, k=10)).capitalize() + "." for _ in range(5 * count))
    return [" ".join(five) for five in zip(*[sentences] * 5, strict=True)]


def parquet(path, texts):
    table = pyarrow.table({"text": texts, "url": ["https://example.org"] * len(texts)})
    pyarrow.parquet.write_table(table, path, row_group_size=100, use_dictionary=False)
    return path


def parts(folder, count, size, seed=0):
    paths = (folder / f"{seed}-{n}.parquet" for n in range(count))
    return {
        f"data/{n}.parquet": parquet(path, articles(size, 100 * seed + n))
        for n, path in enumerate(paths)
    }


def taken(path, **settings):
    return list(read.wanted_records(Source(name="web", path=path, **settings)))


def words_of(records):
    return sum(len(" ".join(raw.document()).split()) for raw in records)


def test_only_the_words_that_are_wanted_come_and_from_every_file(hub, tmp_path):
    files = parts(tmp_path, 5, 4000)
    hub.commit("a/b", files | {"README.md": SAMPLE / "topic/train.jsonl"})
    records = taken("hf://datasets/a/b", words=5000)
    assert 5000 <= words_of(records) < 5100
    assert len({raw.where.partition(",")[0] for raw in records}) == 5
    assert hub.sent < sum(path.stat().st_size for path in files.values()) / 5
    assert [raw.content for raw in records] == [
        raw.content for raw in taken(tmp_path / "*.parquet", words=5000)
    ]


@pytest.mark.parametrize(
    ("inside", "count"),
    [("data", 4), ("data/", 4), ("data/1.parquet", 1), ("data/[12]*", 2), ("**/*.gz", 1), ("", 5)],
)
def test_a_path_is_a_file_a_folder_or_a_glob(hub, tmp_path, inside, count):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b'{"text": "Kaixo."}\n'))
    hub.commit("a/b", parts(tmp_path, 4, 1) | {"data-2/deep/a.jsonl.gz": tmp_path / "a.gz"})
    assert len(taken(f"hf://datasets/a/b/{inside}")) == count


def test_words_are_counted_in_a_script_without_spaces(tmp_path):
    (tmp_path / "a.txt").write_text("ภาษาไทยเป็นภาษาที่มีระดับเสียง\n\n" * 100)
    assert len(taken(tmp_path / "a.txt", words=100)) == 10


def test_a_rate_limit_and_a_cut_connection_are_outlasted(hub, tmp_path):
    hub.commit("a/b", parts(tmp_path, 1, 200))
    hub.faults.update(api=[429, None, 429], file=[429, "cut"])
    assert [raw.content for raw in taken("hf://datasets/a/b")] == articles(200)
    assert not any(hub.faults.values())


def test_a_stopped_download_goes_on(hub, tmp_path):
    files = parts(tmp_path, 1, 1000)
    hub.commit("a/b", files)
    hub.faults["file"] = [None] * 8 + [429] * 3
    with pytest.raises(HubUnreachable, match="Run again"):
        taken("hf://datasets/a/b")
    assert len(taken("hf://datasets/a/b")) == 1000
    assert hub.sent <= files["data/0.parquet"].stat().st_size


def test_a_block_that_another_run_is_writing_does_not_end_the_file(hub, tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_text("\n\n".join(articles(200)))
    hub.commit("a/b", {"a.txt": path})
    block = hub_files._Blocks._block

    def then_emptied(self, number):
        found = block(self, number)
        (self._folder / str(number)).write_bytes(b"")
        return found

    monkeypatch.setattr(hub_files._Blocks, "_block", then_emptied)
    assert [raw.content for raw in taken("hf://datasets/a/b")] == articles(200)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hf://datasets/a/gated", "Accept its terms"),
        ("hf://datasets/a/c", "Check the spelling"),
        ("hf://datasets/a/b@v2/data", "has no revision `v2`"),
        ("hf://datasets/a/b/date", "finds no file"),
    ],
)
def test_what_the_hub_refuses_is_explained(hub, tmp_path, path, message):
    for name in ("a/b", "a/gated"):
        hub.commit(name, parts(tmp_path, 1, 1))
    hub.gated.add("a/gated")
    with pytest.raises(UserError, match=message):
        taken(path)


def test_a_run_keeps_its_commit_and_then_needs_no_network(hub, tmp_path):
    first = hub.commit("a/b", parts(tmp_path, 2, 100))
    (config := tmp_path / "c.yaml").write_text(CONFIG)
    tasks.run(config, "corpus")
    hub.commit("a/b", parts(tmp_path, 2, 100, seed=1))
    forget()
    before = hub.requests
    assert re.search(r"corpus +done", command("status", config).out)
    tasks.run(config)
    assert hub.requests == before
    assert "a/b on the Hugging Face hub" in (tmp_path / "run/report.md").read_text()

    more = ["corpus.sources.0.words=6000"]
    tasks.run(config, "corpus", settings=more, force=True)
    stats = read_stats(Path(tmp_path / "run/corpus"))["web"]
    assert stats["origin"]["commit"] == first and 6000 <= stats["read"]["words"] < 6100


@pytest.fixture
def languages(hub, tmp_path, offline_laptop, monkeypatch):
    monkeypatch.setattr(hub_text, "folders", hub_files.folders)
    monkeypatch.chdir(tmp_path)
    web = parquet(tmp_path / "web.parquet", articles(600))
    subsets = (
        "eus_Latn_removed",
        "eus_Latn",
        "srp_Cyrl",
        "srp_Latn",
        "als_Latn",
        "fat_Latn",
        "twi_Latn",
    )
    hub.commit(WEB, {f"data/{name}/train/000_00000.parquet": web for name in subsets})
    pages = parquet(tmp_path / "pages.parquet", articles(100, seed=1))
    editions = {f"20231101.{code}/train-0.parquet": pages for code in ("als", "eu", "sr", "zh-yue")}
    hub.commit(WIKIPEDIA, editions, ["cc-by-sa-3.0", "gfdl"])


def test_a_languages_folders_are_found(languages):
    def found(code):
        return [str(path).split("/", 5)[5] for path in hub_text.language_text(code).values()]

    assert found("eu") == found("eus") == ["data/eus_Latn/train", "20231101.eu"]
    assert found("sr-latn") == ["data/srp_Latn/train"]
    assert found("tw") == ["data/twi_Latn/train"] and found("fat") == ["data/fat_Latn/train"]
    assert found("als") == ["data/als_Latn/train"]
    assert "--language srp-Cyrl or --language srp-Latn" in refusal(
        command("init", "--language", "sr")
    )
    assert "Name your own text" in refusal(command("init", "--language", "wo"))


def test_the_hubs_text_is_offered_beside_ones_own(languages, tmp_path):
    text = command("init", SAMPLE / "corpus", "--language", "eu").out
    offered = re.findall(r"(?m)^# (    - .*hf://.*)", text)
    (tmp_path / "c.yaml").write_text(re.sub(r"(?m)^# (?=    - )", "", text))
    sources = load_study(Path(tmp_path / "c.yaml")).corpus.sources
    assert len(offered) == 2 and [source.name for source in sources[-2:]] == ["web", "wikipedia"]


def test_the_budget_bounds_the_download(languages, monkeypatch):
    monkeypatch.setattr(hub_text, "FEWEST_WORDS", 0)
    monkeypatch.setattr(hub_text, "WORDS_AN_HOUR", 20_000)
    outcome = command("init", "--language", "eu", "--hours", "1")
    assert re.findall(r"name: (\w+).*?(?:words: (\d+))?}", outcome.out) == [
        ("web", "15000"),
        ("wikipedia", ""),
    ]
    assert "MB of text" in outcome.err


def test_from_a_code_to_a_report_and_a_bundle(languages, hub, tmp_path):
    outcome = command(
        "init", "--language", "eu", "--task", f"topic={SAMPLE}/topic", "--hours", "0.02"
    )
    assert outcome.status == 0, outcome.err
    (config := tmp_path / "c.yaml").write_text(outcome.out)
    small = ["bert.model={layers: 1, hidden: 32}", "bert.phases=[{length: 32, steps: 3}]"]
    small += ["systems.bert.steps=3", "tasks.topic.cross_fit=false", "seeds=1"]
    tasks.run(config, settings=small)
    tasks.bundle(config, "bert", "topic", tmp_path / "bundle", settings=small)
    for name in ("runs/eu/report.md", "runs/eu/export/README.md", "bundle/README.md"):
        text = " ".join((tmp_path / name).read_text().split())
        assert WEB in text and "odc-by" in text and "cc-by-sa-3.0 and gfdl" in text
    assert json.loads(command("predict", "bundle", "Kaixo mundua.").out)["label"]
