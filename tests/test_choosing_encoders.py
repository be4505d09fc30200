"""Which public encoders `init` measures, which it takes, and a benchmark as a task."""

import re
import shutil

import pytest
from toy import SAMPLE, command, refusal

from bert_flax.errors import UserError
from tasks.planning import encoders
from tasks.planning.encoders import Familiarity, candidates, known_encoders, measured
from tasks.planning.folders import benchmark_entry, read_flags

XLMR = "FacebookAI/xlm-roberta-base"
AFRO = "Davlan/afro-xlmr-base"
GLOT = "cis-lmu/glot500-base"


@pytest.mark.parametrize(
    ("code", "losses", "expected"),
    [
        ("eus", {"orai-nlp/ElhBERTeu": 0.3, XLMR: 0.4, GLOT: 0.1}, ["orai-nlp/ElhBERTeu", XLMR]),
        ("sw", {AFRO: 0.5, XLMR: 0.4, "Davlan/afro-xlmr-large-76L": 0.1}, [XLMR, AFRO]),
        ("fi", {XLMR: 0.4, GLOT: 0.1}, [XLMR]),
        ("qu", {GLOT: 0.5, "jhu-clsp/mmBERT-base": 0.1, XLMR: 0.9}, [GLOT]),
        ("ig", {XLMR: 0.9}, [XLMR]),
        ("ig", {}, []),
    ],
)
def test_at_most_two_are_fetched_and_the_best_comes_first(monkeypatch, code, losses, expected):
    def size(name):
        if name not in losses:
            raise UserError("not given")
        return 0

    def measure(public, work):
        return public._replace(familiarity=Familiarity(losses[public.name], 0))

    monkeypatch.setattr(encoders, "download_size", size)
    monkeypatch.setattr(encoders, "_measured", measure)
    loaded, _ = measured(candidates(code, None), code, None)
    assert [public.name for public in loaded] == expected


def test_the_table_has_codes_and_licences():
    for public in known_encoders().values():
        assert public.licence and re.fullmatch(r"([a-z]{2,3}\s?)*", public.languages)


def test_a_named_model_is_used_or_refused(offline_laptop, trained, tmp_path):
    shutil.copytree(trained.output / "export", model := tmp_path / "theirs")
    flags = [SAMPLE / "corpus", "--language", "eu", "--task", f"ner={SAMPLE}/ner", "--model"]
    outcome = command("init", *flags, model, "--recipe", "adapt")
    assert f"init: {{model: {model}}}" in outcome.out and f"bert, model: {model}," in outcome.out
    assert "no config.json" in refusal(command("init", *flags, tmp_path))


def test_a_task_may_name_a_benchmark(tmp_path, monkeypatch):
    flags = ["ner=MasakhaNER:ibo", "pos:tagging=ud:eu_bdt", "news=masakhanews:yor"]
    assert [benchmark_entry(folder.benchmark) for folder in read_flags(flags)] == [
        {"benchmark": "masakhaner:ibo"},
        {"benchmark": "ud:eu_bdt", "kind": "tagging"},
        {"benchmark": "masakhanews:yor"},
    ]
    with pytest.raises(UserError, match="Did you mean `masakhaner:ibo`"):
        read_flags(["ner=masakhaner:ig"])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masakhaner:ibo").mkdir()
    assert not read_flags(["ner=masakhaner:ibo"])[0].benchmark
