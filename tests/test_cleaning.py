import json
import logging
import pickle
import random
import textwrap
import tracemalloc
import zlib

import numpy as np
import pytest
from toy import SAMPLE, SHARED, UNFILTERED

from bert_flax import files
from bert_flax.corpus import build as building
from bert_flax.corpus import duplicates
from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.cleaning import Tally, unwrap
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.duplicates import Probes
from bert_flax.corpus.stored import read_stats
from bert_flax.errors import UserError
from bert_flax.files import Path

NEWS = [json.loads(line)["text"] for line in (SAMPLE / "corpus/news.jsonl").open()]
SPANISH = (
    "El ayuntamiento aprobó ayer los presupuestos del próximo año con los votos de la mayoría."
)
FRENCH = "La mairie a annoncé hier que les travaux du nouveau pont commenceront au printemps."
FOOTER = "Harpidetu gure buletinera eta jaso albisteak egunero zure postan."


def build(folder, *sources, language="eu", source=None, **settings):
    entries = []
    for name, texts in zip("abc", sources, strict=False):
        lines = (text if text[:1] == "{" else json.dumps({"text": text}) for text in texts)
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
        entries.append({"name": name, "path": folder / f"{name}.jsonl", **(source or {})})
    corpus = build_corpus(CorpusConfig(sources=entries, **settings), language, Path(folder / "out"))
    stats = read_stats(corpus.folder)
    for own in stats.values():  # every word is accounted for
        lost = sum(effect["words"] for effect in own["filters"].values())
        assert own["read"]["words"] - lost == own["train"]["words"] + own["valid"]["words"]
    return sorted([*corpus.documents("train"), *corpus.documents("valid")]), stats


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    documents, stats = build(tmp_path_factory.mktemp("clean"), NEWS)
    assert stats["a"]["filters"] == {}
    return documents


@pytest.mark.parametrize(
    ("name", "soil"),
    [
        ("mojibake", lambda text: text.encode().decode("latin-1")),
        ("unicode", lambda text: text.replace("ñ", "n\u0303")),
        ("control", lambda text: text.replace("ta", "t\u00ada").replace("e ", "e\x07\u200b ")),
        ("markup", lambda text: text.replace(" eta ", " <b class=x>[[Eta|eta]]</b>&nbsp;")),
        ("markup", lambda text: f"{text}\n{{{{Infotaula | izena = {text[:20]}"),
        ("junk", lambda text: f"{text}\n{len(text)} | 17 | 3,5 | +4\nhttps://a.test/{len(text)}"),
        ("junk", lambda text: f"{text}\n{'bai ' * len(text)}"),
        ("language", lambda text: f"{SPANISH}\n{text}\n{FRENCH}"),
        ("boilerplate", lambda text: f"Hasiera\n{text}\n{FOOTER}"),
    ],
    ids=range(9),
)
def test_each_filter_undoes_its_dirt_counts_it_and_can_be_turned_off(tmp_path, clean, name, soil):
    documents, stats = build(tmp_path, map(soil, NEWS))
    assert documents == clean and list(stats["a"]["filters"]) == [name]
    assert stats["a"]["filters"][name]["examples"]
    documents, stats = build(tmp_path, map(soil, NEWS), clean=UNFILTERED)
    assert documents != clean and not stats["a"]["filters"]


def test_what_only_looks_like_dirt_stays(tmp_path):
    kept = ["AT&T eta R&D; a < b eta b > c [SEP] <izena> bada.", "می\u200cخواهم", "हिन्दी में लिखा है।"]
    kept += ["ភាសា\u200bខ្មែរ", "见www.a.test这里有很多中文内容可以看"]
    documents, _ = build(tmp_path, [*NEWS, "\n".join(kept)], clean={"language": False})
    assert kept in documents


def test_prose_with_doubled_brackets_stays_and_examples_show_each_cause(tmp_path):
    kept = [
        'Alkateak "bihar etorriko naiz}} esan zuen.',
        "Esan zuen {{bihar ez naiz hona etorriko}}.",
    ]
    long = " ".join(NEWS[0].split())[:400].replace(".", ",")
    dirty = [
        f"{long} {{{{aipu | egilea = X}}}}",
        f"{long} " + "\ufffd" * 9,
        f"{long} {{{{nor}}}} da.",
    ]
    documents, stats = build(tmp_path, [*NEWS, "\n".join(kept), *dirty])
    examples = {name: " ".join(f["examples"]) for name, f in stats["a"]["filters"].items()}
    assert kept in documents and len(documents) == len(NEWS) + 1
    assert "{{aipu | egilea" in examples["markup"] and "{{…}} da." in examples["holes"]
    assert "(broken characters)" in examples["junk"] and "\ufffd" in examples["junk"]


@pytest.mark.parametrize("damage", [b"", b"half", None])
def test_a_lost_or_cut_shard_is_cleaned_again(tmp_path, clean, monkeypatch, damage):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(building, "SHARD_SIZE", 3000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "sift", stop)
        build(tmp_path, NEWS)
    for path in sorted(tmp_path.rglob("*.shard"))[::-3]:
        if damage is None:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[: 250 * len(damage)])
    assert build(tmp_path, NEWS)[0] == clean


def test_pickled_shards_of_an_earlier_release_are_made_again_unread(tmp_path, clean, monkeypatch):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    def stop(*_):
        raise KeyboardInterrupt

    content = pickle.dumps(MakesAFolder())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "_SHARDS_VERSION", 2)
        patch.setattr(building, "_packed", lambda *_: zlib.compress(content))
        patch.setattr(building, "sift", stop)
        build(tmp_path, NEWS)
    (shard,) = tmp_path.rglob("*.shard")
    with pytest.raises(ValueError):
        building._unpacked(shard.read_bytes())
    assert build(tmp_path, NEWS)[0] == clean
    assert not (tmp_path / "ran").exists()


def test_a_tiny_corpus_is_split_or_is_told_the_true_cause(tmp_path):
    assert len(build(tmp_path, ["Kaixo. Zer moduz?", "Agur denoi."])[0]) == 2
    with pytest.raises(UserError, match="of 2 documents the filters leave only one"):
        build(tmp_path, [NEWS[0], NEWS[0]])
    with pytest.raises(UserError, match="or only its copies"):
        build(tmp_path, [NEWS[0], NEWS[0]], clean=UNFILTERED)


def test_a_shard_may_quote_a_file_name_that_is_not_utf8():
    tally = Tally()
    tally.drop("empty", "", "a\udcf1.txt:1")
    tally.languages["es"] += 2
    restored, texts = building._unpacked(building._packed(tally, ["Bat."]))
    assert (restored, texts) == (tally, ["Bat."]) and restored.languages.total() == 2


def test_overlap_is_found_in_a_script_without_spaces():
    probes = Probes(["สมชาย ไป กรุงเทพ เมื่อวาน", "ไป ตลาด", "今天 早上 市場 裡 的 人 很多 啊 呀"])
    found = probes.find(
        [["ฝนตก", "เขาว่าสมชายไปกรุงเทพเมื่อวานนี้ไปตลาด"], ["今天早上市場裡的人很多啊呀。"]]
    )
    assert list(found) == [(0, 0, range(1, 2)), (2, 1, range(1))]


def test_the_language_filter_is_never_silent(tmp_path, clean, caplog):
    with pytest.raises(UserError, match=r"seems to be in eu.*`corpus.clean.language: false`"):
        build(tmp_path, NEWS, language="fi")
    with caplog.at_level(logging.WARNING):
        assert build(tmp_path, NEWS, language="rif")[0] == clean
        build(tmp_path, [*NEWS[:3], *(f"{n}. {SPANISH}" for n in range(50))])
    assert "does not know `rif`, so the language filter stays off" in caplog.messages[0]
    assert "mostly to the filter language (it seems to be in es" in caplog.messages[1]


def test_an_article_in_two_sources_counts_once_however_often_it_was_crawled(tmp_path, clean):
    edited = [text.replace(".", " (Agentziak).", 1).upper() for text in sorted(NEWS, key=len)[-5:]]
    reprints = [f"{NEWS[0]}\nIturria: {name} aldizkaria." for name in "ABCDEFGHIJKL"]
    documents, stats = build(tmp_path, NEWS + NEWS[1:2] * 12, NEWS[:20] + edited)
    assert documents == clean
    assert [own["filters"]["duplicates"]["dropped"] for own in stats.values()] == [12, 20]
    assert stats["b"]["filters"]["near_duplicates"]["dropped"] == 5
    documents, _ = build(tmp_path, NEWS + reprints)
    assert [document for document in documents if len(document) > 1] == clean
    assert len(build(tmp_path, NEWS, edited, clean={"near_duplicates": False})[0]) == len(NEWS) + 5


def test_minhash_follows_the_true_similarity():
    rng, pairs = random.Random(0), []
    for _ in range(300):
        words = [f"h{rng.randrange(10**9)}" for _ in range(204)]
        shared = rng.randrange(200)  # of the 200 runs of each
        other = words[: shared + 4] + [f"b{rng.randrange(10**9)}" for _ in range(200 - shared)]
        pairs.append((" ".join(words), " ".join(other), shared / (400 - shared)))
    first, second, true = map(np.array, zip(*pairs, strict=True))
    _, signed = duplicates.signatures([*first, *second])
    error = (signed[:300] == signed[300:]).mean(axis=1) - true
    assert abs(error.mean()) < 0.01 and error.std() < 0.06
    originals, copies = np.split(duplicates.is_near_repeat(signed), 2)
    assert not originals.any() and copies[true > 0.9].all() and not copies[true < 0.55].any()


def test_hard_wrapped_lines_are_rejoined(tmp_path, clean):
    def wrapped(text):
        return "\n\n".join(
            textwrap.fill(line, 50, break_on_hyphens=False) for line in text.split("\n")
        )

    assert build(tmp_path, map(wrapped, NEWS), source={"unwrap": True})[0] == clean
    chinese = [
        "今天早上市場裡的人很多，",
        "大家都在挑選新鮮的蔬菜和",
        "水果。",
        "學校圖書館下個月延長時間。",
    ]
    assert unwrap(chinese) == ["".join(chinese[:3]), chinese[3]]
    lines = ["Izenburua", "Gure euskara eta haien eus-", "kara ez dira bat-batean bat-", "bera."]
    assert unwrap(lines) == [
        "Izenburua",
        "Gure euskara eta haien euskara ez dira bat-batean bat-bera.",
    ]


def test_malformed_records_are_skipped_on_request_and_counted(tmp_path, clean):
    lines = [*NEWS[:2], "{broken", '{"text": null}', '{"body": "Bat."}', *NEWS[2:]]
    with pytest.raises(UserError, match=r"a.jsonl:3: not valid JSON.*`skip_malformed`"):
        build(tmp_path, lines)
    documents, stats = build(tmp_path, lines, source={"skip_malformed": True})
    malformed = stats["a"]["filters"]["malformed"]
    assert (
        documents == clean and malformed["dropped"] == 3 and "a.jsonl:4" in malformed["examples"][1]
    )
    with pytest.raises(UserError, match=r"60 malformed.*no field `body`"):
        build(tmp_path, NEWS, source={"skip_malformed": True, "field": "body"})


def test_workers_and_interruptions_change_nothing(tmp_path, monkeypatch):
    def stored():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    monkeypatch.setattr(building, "SHARD_SIZE", 3000)
    sources = [f"{text}\n{FOOTER}\n{SPANISH}" for text in NEWS[:40]], NEWS[30:]
    build(tmp_path, *sources, workers=1)
    expected, cleaned = stored(), []
    build(tmp_path, *sources, workers=3)
    assert stored() == expected

    def sometimes(cleaner, job, clean=building._clean):
        cleaned.append(job[0])
        if len(cleaned) in (4, 16):
            raise KeyboardInterrupt
        return clean(cleaner, job)

    monkeypatch.setattr(building, "_clean", sometimes)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            build(tmp_path, *sources)
    build(tmp_path, *sources)
    assert stored() == expected and len(cleaned) == len(set(cleaned)) + 2
    assert not list(tmp_path.rglob("*.shard"))


def test_a_later_tasks_overlap_is_reported_and_removed_only_on_request(trained, tmp_path):
    project = trained.copy(tmp_path)
    planted = (project.output / "corpus/train/news.txt").read_text().split("\n")[1]
    rows = [
        {"text": planted.upper().rstrip("."), "label": "a"},
        {"text": "Beste bat", "label": "b"},
    ]
    train = [{"text": f"Beste {number}", "label": "ab"[number % 2]} for number in range(10)]
    for split, items in {"train": train, "test": rows}.items():
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, items)))
    files = f"train: {tmp_path}/train.jsonl, test: {tmp_path}/test.jsonl"
    added = ["--set", f"tasks.topic={{kind: classification, {files}}}"]
    project.succeed("run", "corpus")
    outcome = project.succeed("run", "corpus", "export", *added)
    assert "1 of 1 test sentences" in outcome.err and "Words kept" in outcome.out
    assert project.weights() == trained.weights() and not (project.output / "old").exists()

    removing = [*added, "corpus.remove_overlap=[topic]"]
    assert "corpus.remove_overlap" in project.refuse("run", "corpus", *removing)
    assert "the corpus has" not in project.succeed("run", "corpus", "--force", *removing).err
    assert planted not in (project.output / "corpus/train/news.txt").read_text()
    assert "list the tasks" in project.refuse("run", "--set", "corpus.remove_overlap=true")


@pytest.mark.skipif(not SHARED.exists(), reason="the public Basque data is absent")
def test_the_real_overlap_with_bhtc_is_found(project):
    bhtc = SHARED / "benchmarks/basqueglue/bhtc"
    settings = [
        f"corpus.sources.0.path={SHARED}/text/[ps]*/*.jsonl.xz",
        f"corpus.clean={json.dumps(UNFILTERED)}",
        f"tasks.ner={{kind: classification, train: {bhtc}/val.jsonl, test: {bhtc}/test.jsonl}}",
        *["bert=null", "systems=null", "corpus.workers=1"],
    ]
    project.succeed("run", "corpus", "--set", *settings)
    report = json.loads((project.output / "overlap/overlap.json").read_text())
    assert len(report["tasks"]["ner"]["test"]["found"]) >= 16


def test_the_report_shows_users_text_as_text(project):
    with open(project.folder / "news.jsonl", "a") as file:
        file.write(json.dumps({"text": "<script>a</script> | [x](http://a.test) \x1b[0m *b*"}))
    project.succeed("run", "corpus")
    report = (project.output / "corpus/report.md").read_text()
    assert r"\<script\>a\</script\> \| \[x\](http\://a.test) \<U+001B\>\[0m \*b\*" in report
    assert read_stats(project.output / "corpus")["news"]["files"][0]["sha256"] in report


def test_a_book_among_articles_is_never_held_out(tmp_path, caplog):
    for number in range(8):
        book = "\n".join(f"Hau da {number}-{n}garren esaldia." for n in range(3000))
        _, stats = build(tmp_path, NEWS[:4], [book], clean=UNFILTERED)
        assert (stats["a"]["valid"]["documents"], stats["b"]["valid"]["documents"]) == (2, 0)
    assert "`b` is one long document" in caplog.text


def test_memory_holds_a_shard_and_not_the_corpus(tmp_path, monkeypatch):
    def peak(copies):
        texts = [f"{number}. atala. {text}" for number in range(copies) for text in NEWS]
        (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in texts))
        config = CorpusConfig(sources=[{"name": "a", "path": path}], clean=UNFILTERED, workers=1)
        tracemalloc.start()
        build_corpus(config, "eu", Path(tmp_path / str(copies)))
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest, path.stat().st_size

    monkeypatch.setattr(building, "SHARD_SIZE", 50_000)
    monkeypatch.setattr(files, "checksum", lambda _: "")  # its buffer would hide all else
    _, (small, less), (large, more) = map(peak, (1, 8, 32))  # the first fills caches
    assert large - small < (more - less) / 2
