import json
import os
import shutil

import flair
import jax
import numpy as np
import pytest
import torch
from flair.data import Dictionary, Sentence
from flair.embeddings import DocumentRNNEmbeddings, FlairEmbeddings, PooledFlairEmbeddings
from flair.models import TextClassifier
from test_failures import no_room_beyond
from test_recurrent import add_second_biases, lstm_weights

from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from classic_embeddings.flair.config import DIRECTIONS, FlairConfig
from classic_embeddings.flair.train import Characters, LanguageModelTrainer, train_language_models
from classic_embeddings.flair.vectors import ContextualVectors
from tasks.console import exit_status
from tasks.systems.heads import TextSoftmax
from tasks.systems.lstm import Classifier
from tasks.systems.neural import NamedEmbedder
from tasks.systems.recurrent import FlairSystem
from tasks.systems.recurrent_fit import Memory, VectorTable

CONFIG = FlairConfig(
    hidden=24, embedding=8, length=25, batch_size=32, epochs=2, patience=0, learning_rate=10
)
SENTENCES = [("Ane", "Iruñean", "da", "."), ("Ane",), ("Zoragarria", "😀", "da", "da", "Ane") * 30]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def corpus(prepared):
    return Corpus.open(prepared.output / "corpus")


@pytest.fixture(scope="module")
def models(corpus, tmp_path_factory):
    folder = Path(tmp_path_factory.mktemp("flair"))
    train_language_models(CONFIG, corpus, folder, seed=0, weights={})
    return folder


def test_both_directions_beat_the_characters_frequencies(models, corpus):
    ids = Characters(CONFIG, corpus, {}, 0).held_out
    shares = np.unique(ids, return_counts=True)[1] / len(ids)
    for direction in DIRECTIONS:
        stats = json.loads((models / f"{direction}.json").read_text())
        assert stats["perplexity"] < 0.75 * np.exp(-shares @ np.log(shares))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_word_vectors_are_flairs_own(models, direction):
    theirs = FlairEmbeddings(str(models / f"{direction}.pt"))
    ours = ContextualVectors(models / f"{direction}.pt", direction)
    assert theirs.is_forward_lm == (direction == "forward")
    for words, vectors in zip(SENTENCES, ours.embed(SENTENCES), strict=True):
        (sentence,) = theirs.embed(Sentence(list(words)))
        np.testing.assert_allclose(vectors, [token.embedding for token in sentence], atol=1e-5)
    assert ours.knows("Iruñean") and not ours.knows("😀")


def test_pooling_is_flairs_a_sentence_at_a_time(models, tmp_path):
    theirs = PooledFlairEmbeddings(str(models / "forward.pt"))
    ours = NamedEmbedder("", ContextualVectors(models / "forward.pt", "forward"), pooled=True)
    read = VectorTable([ours], SENTENCES, tmp_path).in_order(Memory())
    for words, vectors in zip(SENTENCES, read, strict=True):
        (sentence,) = theirs.embed(Sentence(list(words)))
        np.testing.assert_allclose(vectors, [token.embedding for token in sentence], atol=1e-5)


def test_the_classifiers_loss_and_gradients_are_flairs(models):
    torch.manual_seed(0)
    head, dictionary = TextSoftmax(("a", "b", "c")), Dictionary(add_unk=False)
    targets = np.array([[dictionary.add_item(label)] for label in head.labels])
    embeddings = FlairEmbeddings(str(models / "forward.pt"))
    document = DocumentRNNEmbeddings([embeddings], 4, bidirectional=True, rnn_type="LSTM")
    theirs = TextClassifier(document, "class", label_dictionary=dictionary).eval()
    sentences = [Sentence(list(words)) for words in SENTENCES]
    for sentence, label in zip(sentences, head.labels, strict=True):
        sentence.add_label("class", label)
    their_loss = theirs.forward_loss(sentences)[0]
    their_loss.backward()

    def converted(read):
        layers = {"reprojection": document.word_reprojection_map, "classifier": theirs.decoder}
        return {"lstm": lstm_weights(document.rnn, read)} | {
            name: {"kernel": read(layer.weight).numpy().T, "bias": read(layer.bias).numpy()}
            for name, layer in layers.items()
        }

    rows = [torch.stack([token.embedding for token in sentence]) for sentence in sentences]
    vectors = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).numpy()
    present = np.arange(vectors.shape[1]) < np.c_[list(map(len, sentences))]

    def loss(params):
        logits = Classifier(4, 3).apply({"params": params}, vectors, present)
        return head.loss(params, logits, present[:, :1], targets)

    params = converted(torch.detach)
    add_second_biases(params["lstm"], document.rnn)
    ours = jax.jit(jax.value_and_grad(loss))(params)
    expected = their_loss.item(), converted(lambda weight: weight.grad)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)


def test_a_resumed_run_ends_with_the_same_weights(models, corpus, tmp_path, monkeypatch):
    saves = []

    def save_and_sometimes_stop(self, save=LanguageModelTrainer._save):
        saves.append(self._step)
        if len(saves) % 23 == 0:
            save(self)
            raise KeyboardInterrupt

    monkeypatch.setattr(LanguageModelTrainer, "_save", save_and_sometimes_stop)
    config, stops = CONFIG.model_copy(update={"checkpoint_minutes": 1e-9}), 0
    while not (tmp_path / "backward.json").exists():
        try:
            train_language_models(config, corpus, Path(tmp_path), seed=0, weights={})
        except KeyboardInterrupt:
            stops += 1
    assert stops > 4 and not list(tmp_path.glob("*.checkpoint"))
    for direction in DIRECTIONS:
        one, other = (FlairEmbeddings(str(f / f"{direction}.pt")).lm for f in (models, tmp_path))
        assert all(map(torch.equal, one.parameters(), other.parameters()))


def test_a_weight_changes_how_much_an_epoch_reads(corpus):
    def epoch(weight):
        characters = Characters(CONFIG, corpus, {"news": weight}, 0)
        return sum(len(characters.split(number)) for number in range(characters.splits))

    assert epoch(1.5) / epoch(1) == pytest.approx(1.5, rel=0.05)


def test_wrong_files_are_named(models, tmp_path):
    with pytest.raises(
        UserError, match=r"backward.pt is a backward model, but is given as the for"
    ):
        FlairSystem(type="flair", forward=str(models / "backward.pt")).check()
    (tmp_path / "cut.pt").write_bytes((models / "forward.pt").read_bytes()[:3000])
    with pytest.raises(UserError, match=r"cut.pt is cut short or not a Flair language model"):
        FlairSystem(type="flair", forward=str(tmp_path / "cut.pt")).check()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_model_that_would_run_code_is_refused(models, tmp_path, monkeypatch, is_zip):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state = torch.load(models / "forward.pt", weights_only=False) | {"epoch": MakesAFolder()}
    torch.save(state, tmp_path / "given.pt", _use_new_zipfile_serialization=is_zip)
    monkeypatch.setattr(
        flair.embeddings.token, "cached_path", lambda *_, **__: tmp_path / "given.pt"
    )
    for model in (Path(tmp_path / "given.pt"), "eu-forward"):
        with pytest.raises(UserError, match=r"it would run `\w+\.mkdir`"):
            ContextualVectors(model, "forward")
    assert not (tmp_path / "ran").exists()


def test_a_torchscript_program_is_not_loaded(tmp_path, monkeypatch):
    torch.jit.trace(torch.nn.ReLU(), torch.zeros(1)).save(tmp_path / "given.pt")
    monkeypatch.setattr(torch.jit, "load", lambda *_, **__: pytest.fail("it was loaded"))
    with pytest.raises(UserError, match="not a Flair language model"):
        ContextualVectors(Path(tmp_path / "given.pt"), "forward")


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_model_in_the_format_of_the_first_public_ones_loads(models, tmp_path, protocol):
    state = torch.load(models / "forward.pt", weights_only=False)
    state["dictionary"].get_idx_for_items(["a"])  # which leaves a defaultdict in it
    old = tmp_path / "old.pt"
    torch.save(state, old, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    expected = next(ContextualVectors(models / "forward.pt", "forward").embed(SENTENCES))
    vectors = next(ContextualVectors(Path(old), "forward").embed(SENTENCES))
    np.testing.assert_array_equal(vectors, expected)


def test_an_official_model_goes_by_its_name(models, monkeypatch):
    def download(address, cache_dir):
        return shutil.copy(models / f"{address.split('-')[-2]}.pt", models / "downloaded.pt")

    monkeypatch.setattr(flair.embeddings.token, "cached_path", download)
    parts = FlairSystem(type="flair", model="eu").embedders(Path("nowhere"))
    assert [(part.name, part.embedder.width) for part in parts] == [(d, 24) for d in DIRECTIONS]
    with pytest.raises(UserError, match="`klingon-forward` is no file, and flair did not give it"):
        FlairSystem(type="flair", model="klingon").check()


@pytest.mark.parametrize(("minutes", "file"), [(5, "forward.pt"), (1e-9, "forward.checkpoint")])
def test_a_full_disk_is_one_line_that_names_the_file(corpus, tmp_path, capsys, minutes, file):
    config = CONFIG.model_copy(update={"epochs": 1, "checkpoint_minutes": minutes})

    def command():
        with no_room_beyond(12_000):
            train_language_models(config, corpus, Path(tmp_path), seed=0, weights={})

    assert exit_status(command) == 1
    assert f"error: {tmp_path / file}: File too large." in capsys.readouterr().err
