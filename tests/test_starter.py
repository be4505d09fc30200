import json
import re
import textwrap

import pytest
from toy import SAMPLE, command, refusal

from bert_flax.files import Path
from tasks.pipeline.loading import load_study
from tasks.planning import survey

pytestmark = pytest.mark.usefixtures("offline_laptop")

NEWS = [json.loads(line)["text"] for line in (SAMPLE / "corpus/news.jsonl").open()]


def init(folder, *arguments):
    outcome = command("init", *arguments, "--language", "eu")
    assert outcome.status == 0, outcome.err
    (folder / "mine.yaml").write_text(outcome.out)
    return load_study(Path(folder / "mine.yaml"))


def test_the_config_that_it_prints_runs(tmp_path):
    study = init(tmp_path, SAMPLE / "corpus/news.jsonl", SAMPLE / "corpus/encyclopedia.txt")
    assert [source.name for source in study.corpus.sources] == ["news", "encyclopedia"]
    assert study.flair and not study.tasks
    for phase in study.bert.schedule():
        phase.check_divides(8)
    outcome = command("run", tmp_path / "mine.yaml", "vocab", "fasttext")
    assert outcome.status == 0 and "warning" not in outcome.err, outcome.err


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("\n".join(text.replace("\n", " ") for text in NEWS), {"documents": "line"}),
        ("\n\n".join(textwrap.fill(text, 60) for text in NEWS), {"unwrap": True}),
        ("\n".join(json.dumps({"id": "1", "edukia": t}) for t in NEWS), {"field": "edukia"}),
        (
            "\n".join(json.dumps({"izena": "A", "edukia": t}) for t in ["", *NEWS]),
            {"field": "edukia"},
        ),
        ("\n".join(json.dumps({"Text": t, "url": "a" * 9999}) for t in NEWS), {"field": "text"}),
        ("\n".join(json.dumps({"text": t}) for t in [*NEWS, None]), {"skip_malformed": True}),
    ],
    ids=range(6),
)
def test_it_sees_how_the_text_is_laid_out(tmp_path, content, settings):
    (path := tmp_path / 'año "1": #a.txt').write_text(content)
    study = init(tmp_path, path)
    assert study.corpus.sources[0].model_dump(include=set(settings)) == settings and study.bert
    assert study.corpus.sources[0].files() == [Path(path)]


def test_loose_sentences_are_packed_and_bad_input_a_message(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("Iruñean da hau.\n".encode("cp1252") * 200)
    assert "--encoding" in refusal(command("init", path, "--language", "eu"))
    assert (
        init(tmp_path, path, "--encoding", "cp1252", "--recipe", "paper").bert.examples == "packed"
    )
    assert "--language" in refusal(command("init", path, "--language", "Basque"))
    assert "no file" in refusal(command("init", tmp_path / "*.md", "--language", "eu"))


@pytest.mark.parametrize("sampled", [1000, 100_000])  # a part of the archive, or all of it
def test_it_plans_without_the_text_that_the_tasks_are_scored_on(tmp_path, monkeypatch, sampled):
    def planned_words(count):
        titled = (f"Albistea. {text}" for text in NEWS[:count])
        rows = ({"text": text, "label": "ab"[n % 2]} for n, text in enumerate(titled))
        (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
        task = f"topic={tmp_path / 'labels.jsonl'}"
        study = init(tmp_path, SAMPLE / "corpus/news.jsonl", "--task", task)
        assert study.tasks["topic"].folds
        said = re.search(r"about ([\d,]+) words", (tmp_path / "mine.yaml").read_text())
        return int(said[1].replace(",", ""))

    monkeypatch.setattr(survey, "_SAMPLE_WORDS", sampled)
    half = len(NEWS) // 2
    assert planned_words(half) == pytest.approx(len(" ".join(NEWS[half:]).split()), rel=0.1)
    with pytest.raises(AssertionError, match="kept out of the corpus"):
        planned_words(len(NEWS))


def test_tokenize_shows_ours_beside_another_models(trained, tokenizer, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nmediku\n##arenera\n")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    shown = trained.succeed("tokenize", "medikuarenera", "--against", tmp_path).out
    assert " ".join(tokenizer.pieces(*tokenizer.encode(["medikuarenera"]))) in shown
    assert "2  mediku ##arenera" in shown


@pytest.mark.parametrize(
    ("language", "sentence", "words"),
    [("th", "ฉันชอบกินข้าวกับปลา ", 6), ("zh", "我们今天去学校学习。", 5), ("bo", "ང་བོད་ནས་ཡིན། ", 4)],
)
@pytest.mark.parametrize("lines", [100, 2000])
def test_words_are_counted_without_spaces(tmp_path, monkeypatch, language, sentence, words, lines):
    monkeypatch.setattr(survey, "_SAMPLE_WORDS", 5000)
    (path := tmp_path / "a.txt").write_text(f"{sentence * 3}\n" * lines)
    (found,) = survey.survey([Path(path)], language, {})
    assert found.text.words == pytest.approx(3 * words * lines, rel=0.2)


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("hi", "आज मौसम बहुत अच्छा है और हम बाहर जा रहे हैं। "),
        ("ka", "დღეს ამინდი ძალიან კარგია და გარეთ მივდივართ. "),
        ("zh", "我们今天一起去学校学习中文和历史。"),
        ("th", "วันนี้อากาศดีมาก เราจะออกไปข้างนอก "),
    ],
)
def test_wrapping_is_seen_without_case(tmp_path, language, sentence):
    def settings(paragraphs):
        (path := tmp_path / "a.txt").write_text("\n\n".join(paragraphs))
        return survey.survey([Path(path)], language, {})[0].settings

    assert settings(textwrap.fill(sentence * n, 60) for n in range(8, 16)).get("unwrap")
    assert "unwrap" not in settings(sentence * (1 + n % 4) for n in range(20))
