"""Model cards, as huggingface_hub, a Markdown parser and transformers' `pipeline` take them."""

import json
import re
import shutil

import huggingface_hub
import markdown_it
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from ruamel.yaml import YAML
from seqeval.metrics import f1_score
from toy import ROOT, SAMPLE, command, refusal

import bert_flax
from bert_flax.files import Path
from bert_flax.interop import card
from bert_flax.vocab.tokenizer import SpecialIds
from tasks.config import Study
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.layout import FitKey
from tasks.pipeline.loading import load_study
from tasks.report.cards import export_card, fit_card
from tasks.report.parts import template
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace
from tasks.systems.training import Trained

TEXT = SAMPLE / "corpus/encyclopedia.txt"
SMALL = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXTS = ["Ane Goñi Iruñean bizi da.", "EH-ko 3,5 ☃ euro", "Ez [SEP] da <s> [MASK]", " bi  hitz "]
WORDS = [("Ane", "Goñi", "da", "."), ("EH-ko", "3,5", "☃a", "da"), ("[SEP]", "<s>", "New York")]
HOSTILE = "<b>*x*</b> ``` [a](http://b.c) | {x}: #1 <!-- end of scores -->"
ONLY_BERT = "systems={stacked: null, bpemb: null, perceptron: null, vote: null}"


def metadata(text):
    """As huggingface_hub reads it, checked by the rules that the hub applies to an upload."""
    data = huggingface_hub.ModelCard(text).data
    found = data.to_dict()
    assert found == YAML(typ="safe").load(text.split("---\n")[1])  # the hub reads YAML 1.2
    assert all(re.fullmatch("[a-z]{2,3}", code) for code in found["language"])
    names = [one.dataset_type for one in data.eval_results or ()]
    for name in [*names, *found.get("datasets", ()), found.get("base_model", "none")]:
        assert re.fullmatch(r"([\w-]+/)?[\w.-]+", name, re.ASCII)
    return data


def scores(text):
    results = metadata(text).eval_results or ()
    return {
        (one.dataset_name, one.dataset_split, one.metric_name): one.metric_value for one in results
    }


def run_example(text, folder):
    """Run the card's Python in the model's folder, and return what it defines."""
    fences = [token for token in markdown_it.MarkdownIt().parse(text) if token.info == "python"]
    (example,), names = fences, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(example.content, names)
    return names


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run(config, *stages, settings=()):
    outcome = command("run", config, *stages, "--set", ONLY_BERT, *settings)
    assert outcome.status == 0, outcome.err
    return outcome


@pytest.fixture(scope="module", params=["bert", "modernbert", "xlm-roberta"])
def encoder(request, tmp_path_factory):
    """A small model with large random weights, and its family's kind of tokenizer."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "bert":
        pieces = tokenizers.BertWordPieceTokenizer(lowercase=False)
        pieces.train([str(TEXT)], vocab_size=200, show_progress=False)
        pieces.save_model(str(folder))
        config = transformers.BertConfig(vocab_size=pieces.get_vocab_size(), **SMALL)
    elif request.param == "xlm-roberta":
        sentencepiece.SentencePieceTrainer.train(
            input=TEXT, model_prefix=folder / "sentencepiece.bpe", vocab_size=200, minloglevel=2
        )
        config = transformers.XLMRobertaConfig(vocab_size=202, **SMALL)
    else:
        special = {f"{role}_token": f"[{role.upper()}]" for role in vars(SpecialIds())}
        pieces = tokenizers.ByteLevelBPETokenizer()
        pieces.train([str(TEXT)], 400, show_progress=False, special_tokens=[*special.values()])
        pieces.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **special)
        tokenizer.save_pretrained(folder)
        config = transformers.ModernBertConfig(400, intermediate_size=8, pad_token_id=0, **SMALL)
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        ("entities", WORDS),
        ("classification", [(text,) for text in TEXTS]),
        ("multilabel", [(text,) for text in TEXTS]),
        ("regression", list(zip(TEXTS, TEXTS[::-1], strict=True))),
    ],
)
def test_the_example_gives_the_runs_labels(encoder, kind, inputs, tmp_path):
    kind = KINDS[kind]
    examples = [Example(inputs[0], (str(n),)) for n in range(9)]
    task = Task("toy", kind, examples, examples, [])
    problem = BertSystem(type="bert", model=str(encoder), length=64).training(task, Workspace(None))
    fitted = problem.finish(Trained(problem.initial(0), epoch=0, learning_rate=0, seed=0))
    fitted.params["classifier"]["kernel"] *= 50
    fitted.save(Path(tmp_path))
    expected = fitted.predict(inputs)

    usage = template("transformers.md").render(
        kind=kind, has_pairs=task.has_pairs, length=64, left_out=(), recases=False
    )
    predict = run_example(usage, tmp_path)["predict"]
    for item, labels in zip(inputs, expected, strict=True):
        if kind.labels_words:
            assert predict(list(item)) == list(zip(item, labels, strict=True))
        elif kind.name == "multilabel":
            assert sorted(predict(*item)) == list(labels)
        else:
            label = labels[0] if kind.has_classes else pytest.approx(float(labels[0]), abs=1e-3)
            assert predict(*item) == label
    if kind.labels_words:
        assert [word for word, _ in predict(["etxe"] * 70)] == ["etxe"] * 70
    else:  # what lies past the last position is cut
        assert predict(*["etxe " * 600] * len(item)) == predict(*["etxe " * 700] * len(item))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The first release's run, after a run of today's. Read it, or take a copy."""
    folder = shutil.copytree(ROOT / "tests/stored/1", tmp_path_factory.mktemp("cards") / "1")
    run(folder / "finished.yaml")
    return folder


@pytest.fixture
def config(released, tmp_path):
    return shutil.copytree(released, tmp_path / "1") / "finished.yaml"


def cards_of(config):
    """The export's, then those of the entity tagger, which has a CRF, and of the classifier."""
    folders = ["export", "results/bert/ner/seed-0/model", "results/bert/topic/seed-0/model"]
    return [config.with_suffix("") / folder / "README.md" for folder in folders]


def test_a_released_run_gets_valid_cards_with_its_scores(released):
    paths = cards_of(released / "finished.yaml")
    export, ner, topic = texts = [path.read_text() for path in paths]
    tags = ["fill-mask", "token-classification", "text-classification"]
    for text, tag in zip(texts, tags, strict=True):
        data = metadata(text)
        assert (data.language, data.license, data.base_model) == (["eu"], "unknown", None)
        assert (data.pipeline_tag, data.library_name, data.datasets) == (tag, "transformers", None)
        assert "No licence has been chosen" in text and "training data apply" in text
    stored = json.loads((paths[2].parents[1] / "scores.json").read_text())
    micro_f1 = round(stored["test"]["micro_f1"], 2)
    assert scores(topic)["topic", "test", "micro F1"] == micro_f1
    assert scores(export)["topic", "test", "micro F1: fine-tuned as bert, 1 seed"] == micro_f1
    assert "has a CRF, which" in ner and "bert-flax bundle CONFIG bert ner" in ner
    assert "CRF" not in topic and not (released / "finished/old").exists()

    run_example(export, paths[0].parent)
    predict = run_example(topic, paths[2].parent)["predict"]
    answers = lines(paths[2].parents[1] / "test.jsonl")
    assert [predict(one["text"]) for one in answers] == [one["label"] for one in answers]


def test_a_released_fit_that_has_lost_its_weights_stays_done(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/1", tmp_path / "1")
    (folder / "finished/results/bert/ner/seed-0/model/model.safetensors").unlink()
    outcome = command("run", folder / "finished.yaml", "evaluate")
    assert outcome.status == 0 and "results/bert/ner/seed-0 gets no card" in outcome.err


def test_the_encoder_alone_is_scored_by_its_highest_logits(released):
    path = cards_of(released / "finished.yaml")[1]
    found, dev = scores(path.read_text()), Task.open(Path(released / "finished/tasks/ner")).dev
    fitted = BertSystem(type="bert", length=32, crf=True).load(Path(path.parent), None)
    logits = fitted.logits([example.inputs for example in dev])
    tags = [[fitted.head.labels[number] for number in one.argmax(axis=-1)] for one in logits]
    alone = round(100 * f1_score([list(example.labels) for example in dev], tags), 2)
    assert found["ner", "validation", "F1: Encoder alone"] == alone
    assert found["ner", "validation", "F1: Whole model"] != alone


def test_a_change_of_licence_reaches_every_card_and_makes_nothing_stale(config):
    before = [path.read_text() for path in cards_of(config)]
    for written, license in (("CC BY-SA 4.0", "cc-by-sa-4.0"), ("MIT", "mit")):
        status = command("status", config, "--set", ONLY_BERT, f"license={written}").out
        assert {row.split()[1] for row in status.splitlines()[2:]} == {"done"}
        run(config, "evaluate", settings=[f"license={written}"])
        for text in (path.read_text() for path in cards_of(config)):
            assert metadata(text).license == license and f"licence is `{license}`" in text
            assert "No licence" not in text
    run(config, "evaluate")
    assert [path.read_text() for path in cards_of(config)] == before
    mistake = refusal(command("run", config, "--set", "license=Apache2"))
    assert "license: " in mistake and "Did you mean `apache-2.0`?" in mistake


def test_edits_stay_and_a_deleted_card_stays_deleted(config):
    export, ner, topic = cards_of(config)
    export.write_text(chosen := export.read_text().replace("license: unknown", "license: mit"))
    edited = ("\ufeff" + ner.read_text() + "Añadido\n").replace("\n", "\r\n").encode()
    ner.write_bytes(edited)
    topic.unlink()
    (ner.parents[1] / "dev.jsonl").unlink()  # mending it must not make the card an output
    outcome = run(config, settings=["license=cc0-1.0", "tasks.ner.note=Berria"])
    assert f"{export} has been edited, so put `license: cc0-1.0` in it" in outcome.err
    assert metadata(export.read_text()).license == metadata(chosen).license
    assert f"{ner} has been edited" in outcome.err
    assert ner.read_bytes() == edited and not topic.exists()

    ner.write_text("Nirea")
    outcome = run(config, "evaluate")
    assert re.search(r"(\d+) of \1 stages were done", outcome.err) and "warning" not in outcome.err
    assert ner.read_text() == "Nirea" and not topic.exists()


def test_the_cards_of_the_last_release_are_made_again_unless_they_are_edited(tmp_path):
    config = shutil.copytree(ROOT / "tests/stored/2", tmp_path / "2") / "finished.yaml"
    export, ner, topic = cards_of(config)
    ner.write_text(edited := ner.read_text().replace("## Scores", "Nirea.\n\n## Scores"))
    run(config, "evaluate", settings=["license=mit"])
    assert [metadata(path.read_text()).license for path in (export, topic)] == ["mit", "mit"]
    assert scores(export.read_text()) and ner.read_text() == edited


def test_a_new_fit_has_a_new_card_in_which_users_text_stays_text(config):
    for path in config.parent.glob("topic-*.jsonl"):
        path.write_text(path.read_text().replace('"kirola"', json.dumps(HOSTILE)))
    task = {"kind": "classification", "note": f"{HOSTILE}\n---\n# scores:"}
    task |= {split: str(config.parent / f"topic-{split}.jsonl") for split in ("train", "test")}
    settings = [f"tasks.{name}={json.dumps(task)}" for name in ("no", "topic")]
    settings += ["systems.bert={linear: true, tasks: ['no', topic], epochs: 1}"]
    topic = cards_of(config)[2]
    topic.write_text("Nirea")
    run(config, "evaluate", "--force", settings=settings)
    (old,) = config.parent.glob("finished/old/results/bert/topic/*/model/README.md")
    assert old.read_text() == "Nirea"

    for path in (topic, config.parent / "finished/results/bert/no/seed-0/model/README.md"):
        text, name = path.read_text(), path.parts[-4]
        page = markdown_it.MarkdownIt("gfm-like", {"linkify": False}).parse(
            text.split("---\n", 2)[2]
        )
        inline = [child for token in page for child in token.children or ()]
        assert {child.type for child in inline} <= {"text", "softbreak", "code_inline"}
        assert sum(HOSTILE in child.content for child in inline) == 2
        assert "has a linear part, which" in text and "CRF" not in text
        details = json.loads((path.parents[1] / "scores.json").read_text())["details"]
        alone = scores(text)[name, "validation", "micro F1: Encoder alone"]
        assert alone == round(details["dev_without_linear"], 2)
    assert run_example(text, path.parent)["predict"]("Kaixo")


@pytest.mark.parametrize(
    ("code", "language", "tag"),
    [
        *[("no", "no", None), ("on", "on", None), ("nan", "nan", None), ("yes", "yes", None)],
        *[("sr-latn", "sr", "sr-Latn"), ("pt_BR", "pt", "pt-BR"), ("wol_Latn", "wol", "wo-Latn")],
    ],
)
def test_a_language_code_is_one_that_the_hub_takes(code, language, tag):
    keys = card.language_keys(Study(language=code, output="run").language) | {"license": "mit"}
    data = metadata(card.model_card(keys, ""))
    assert (data.language, data.get("language_bcp47")) == ([language], tag and [tag])


@pytest.mark.parametrize(
    ("setting", "base", "said"),
    [
        ("systems.bert.model=FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-base", "from F"),
        ("systems.bert.model=/home/ane/theirs", None, "Trained from theirs."),
        ("systems.bert={model: a/b, pretrained: false}", None, "from random weights"),
        ("bert.init={model: a/b, vocabulary: new}", "a/b", "from a/b, adapted to"),
        ("bert.init={model: '/home/ane/a`b', vocabulary: new}", None, "from a\\`b, adapted to"),
    ],
)
def test_the_base_model_is_a_hub_name_and_never_a_path(released, tokenizer, setting, base, said):
    settings = [setting, *["bert.model=null"] * setting.startswith("bert.init")]
    study = load_study(Path(released / "finished.yaml"), settings)
    texts = [fit_card(study, FitKey("bert", "ner", 0), "", library="transformers")]
    assert said in texts[0]
    if study.bert.init:
        texts.append(export_card(study, study.bert, tokenizer, 6))
    for text in texts:
        assert metadata(text).base_model == base
        assert "/home" not in text and str(released) not in text


@pytest.mark.parametrize(
    ("teacher", "student", "base", "said"),
    [
        ("model: a/b", "", None, "corpus in Basque. It was taught by large (built on a/b),"),
        ("model: a/b", "layers: 2", "a/b", "2 layers of large, which started from a/b. It was t"),
        ("model: a/b", "layers: 2, hidden: 64, teacher_words: 0", "a/b", "from a/b. It was made"),
        ("model: a/b, pretrained: false", "layers: 1", None, "started from random weights"),
    ],
)
def test_a_students_card_names_its_teacher(released, teacher, student, base, said):
    systems = f"{{large: {{type: bert, {teacher}}}, bert: {{teacher: large, {student}}}}}"
    study = load_study(Path(released / "finished.yaml"), [f"systems={systems}"])
    text = fit_card(study, FitKey("bert", "ner", 0), "", library="transformers")
    assert metadata(text).base_model == base and said in text


def test_it_names_the_voter_that_it_is_cut_from(released):
    systems = (
        "systems={large: {type: bert, model: a/b}, all: {type: ensemble, of: [majority, large]}, "
        "bert: {teacher: all, layers: 1}}"
    )
    study = load_study(Path(released / "finished.yaml"), [systems])
    text = fit_card(study, FitKey("bert", "ner", 0), "", library="transformers")
    assert "1 layer of large, which started from a/b. It was taught by all" in text


@pytest.mark.parametrize(
    ("name", "datasets"), [("nerc-id", ["orai-nlp/basqueGLUE"]), ("eiec", None)]
)
def test_a_benchmark_is_credited(released, name, datasets):
    task = f"tasks.ner={{benchmark: {name}, train: null, test: null}}"
    study = load_study(Path(released / "finished.yaml"), [task])
    text = fit_card(study, FitKey("majority", "ner", 0), "", library="onnx")
    assert metadata(text).datasets == datasets and "CC BY-NC-SA 4.0" in text
    assert {key[0] for key in scores(text)} == {name}


def test_the_example_of_an_exported_checkpoint_fills_the_mask(trained, tmp_path):
    trained.succeed("export", "--output", tmp_path, "--step", 12, "--set", "license=apache-2.0")
    text = (tmp_path / "README.md").read_text()
    assert metadata(text).license == "apache-2.0" and not scores(text)
    fill, sentence = run_example(text, tmp_path)["fill"], "Bilbo [MASK] da."
    expected = [share for _, share in bert_flax.fill_mask(tmp_path, sentence)[0]]
    assert [guess["score"] for guess in fill(sentence)] == pytest.approx(expected, rel=1e-3)
