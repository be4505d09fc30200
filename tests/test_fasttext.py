import gzip
import itertools
import shutil

import fasttext
import gensim
import numpy as np
import pytest
from toy import UNFILTERED, command, refusal

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.stored import Blocks
from bert_flax.errors import UserError
from bert_flax.files import Path
from classic_embeddings.fasttext import checkpoint, kernel
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.kernel import Subwords, subwords
from classic_embeddings.fasttext.train import train_vectors
from classic_embeddings.fasttext.vectors import load_vectors, word_vector

# Every word of a class stands in the same place, and no two words share an n-gram that matters.
CLASSES = [["Ane", "Jon", "Iñaki", "Mikel"], ["ura", "ogia", "sagardo", "txistor"]]
CLASSES += [[f"{letter * 3}{n}" for letter in "kmpt"] for n in range(4)]
SMALL = {"dim": 16, "epochs": 3, "buckets": 5000, "subsampling": 1, "threads": 1, "window": 2}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
    for name, extra in (("a", "bat"), ("b", "bi")):
        lines = (" ".join([*map(random.choice, CLASSES), extra]) for _ in range(3000))
        (folder / name).write_text("\n".join(lines))
    sources = [{"name": name, "path": folder / name, "documents": "line"} for name in "ab"]
    return build_corpus(CorpusConfig(sources=sources, clean=UNFILTERED), "eu", Path(folder / "c"))


def train(corpus, folder, weights=None, **settings):
    config = FastTextConfig(**SMALL | settings)
    train_vectors(config, corpus, Path(folder), seed=0, weights=weights or {})
    return Path(folder)


@pytest.fixture(scope="module")
def vectors(corpus, tmp_path_factory):
    return train(corpus, tmp_path_factory.mktemp("vectors"))


def toy_problem(words):
    random = np.random.default_rng(0)
    weights = kernel.Weights(*(random.normal(size=(rows, 6)) / 2 for rows in (9, 7, 5)))
    rows = Subwords(np.arange(0, 15, 2), random.integers(9, size=14).astype(np.int32), np.arange(9))
    reach, noise = np.array([1, 2, 2, 1, 2]), random.integers(7, size=(5, 3))
    return weights, rows, kernel.Draws(np.array(words), np.array([5]), reach, noise)


def plain_loss(weights, rows, draws):
    """The method, written down as its paper has it."""
    u = [weights.inputs[rows.rows[2 * word : 2 * word + 2]].mean(axis=0) for word in draws.words]
    total = 0
    for t, (word, reach, noise) in enumerate(
        zip(draws.words, draws.reach, draws.noise, strict=True)
    ):
        offsets = [p for p in range(-reach, reach + 1) if p and 0 <= t + p < len(u)]
        context = np.mean([weights.positions[2 + p] * u[t + p] for p in offsets], axis=0)
        total += np.logaddexp(0, -weights.outputs[word] @ context)
        total += sum(np.logaddexp(0, weights.outputs[n] @ context) for n in noise if n != word)
    return total


def test_the_kernels_steps_are_the_numerical_gradient():
    weights, rows, draws = toy_problem([0, 3, 5, 3, 6])
    # fastText does not divide a row's step by the size of its bag: two rows of each of two words.
    draws = draws._replace(words=np.array([0, 3, 5]), ends=np.array([3]), reach=np.full(3, 2))
    draws = draws._replace(noise=draws.noise[:3])
    moved = kernel.Weights(*(array.copy() for array in weights))
    loss, targets = kernel.learn(moved, rows, draws, 1e-7, 0.1)
    assert (loss, targets) == (pytest.approx(plain_loss(weights, rows, draws)), 3)
    for before, after, factor in zip(weights, moved, (4, 1, 0.1), strict=True):
        gradient = np.zeros_like(before)
        for cell in np.ndindex(before.shape):
            for sign in (1, -1):
                before[cell] += sign * 1e-5
                gradient[cell] += sign * plain_loss(weights, rows, draws) / 2e-5
                before[cell] -= sign * 1e-5
        assert np.abs(gradient).max() > 0.05
        np.testing.assert_allclose((before - after) / 1e-7, factor * gradient, atol=1e-5)


def test_word_order_matters_only_with_position_weights():
    def context_of_the_middle(words, positional):
        weights, rows, draws = toy_problem(words)
        weights.outputs[:] = 0  # so the target's row moves along its context, and nothing else does
        if not positional:
            weights.positions[:] = 1
        kernel.learn(weights, rows, draws._replace(noise=0 * draws.noise), 1e-3, 0.0)
        return weights.outputs[6]

    for positional in (True, False):
        one, other = (
            context_of_the_middle(w, positional) for w in ([1, 2, 6, 3, 4], [1, 3, 6, 2, 4])
        )
        assert np.allclose(one, other, atol=1e-6) != positional


def test_ngram_rows_are_the_librarys(corpus, tmp_path):
    for sizes in ({}, {"min_ngram": 1, "max_ngram": 2}):
        folder = train(corpus, tmp_path, epochs=1, **sizes)
        model = fasttext.load_model(str(folder / "vectors.bin"))
        ours = subwords(model.words, FastTextConfig(**SMALL | sizes))
        for word, start, end in zip(model.words, ours.starts, ours.starts[1:], strict=False):
            assert list(ours.places[ours.rows[start:end]]) == list(model.get_subwords(word)[1])


def test_fasttext_gensim_and_flair_open_the_files(vectors):
    from flair.data import Sentence
    from flair.embeddings import FastTextEmbeddings, WordEmbeddings

    library = fasttext.load_model(str(vectors / "vectors.bin"))
    whole = gensim.models.fasttext.load_facebook_vectors(str(vectors / "vectors.bin"))
    listed = gensim.models.KeyedVectors.load_word2vec_format(str(vectors / "vectors.vec"))
    ours = load_vectors(vectors / "vectors.bin")
    for word in ("Iñaki", "ogia", "Iñakiren"):
        np.testing.assert_allclose(ours[word], whole[word], atol=1e-5)
        np.testing.assert_allclose(ours[word], word_vector(library, word))
    np.testing.assert_allclose(ours["Iñaki"], listed["Iñaki"], rtol=1e-3)
    np.testing.assert_allclose(load_vectors(vectors / "vectors.vec")["Iñaki"], listed["Iñaki"])
    for theirs in (
        FastTextEmbeddings(str(vectors / "vectors.bin")),
        WordEmbeddings(str(shutil.copy(vectors / "vectors.vec", vectors / "vectors.txt"))),
    ):
        (sentence,) = theirs.embed(Sentence(["Iñaki"]))
        np.testing.assert_allclose(sentence[0].embedding, ours["Iñaki"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"threads": 2}, {"position_weights": False}, {"method": "skipgram", "buckets": 0}]
)
def test_words_used_alike_become_neighbours(corpus, tmp_path, settings):
    folder = train(corpus, tmp_path, **settings)
    assert (folder / "positions.npy").exists() == ("threads" in settings)
    outcome = command("neighbours", folder / "vectors.bin", "Ane", "--top", 3)
    assert {row.split()[0] for row in outcome.out.splitlines()[2:]} == set(CLASSES[0][1:])
    assert "has no vector" in refusal(command("neighbours", folder / "vectors.vec", "zzz"))


def test_one_thread_repeats_exactly_through_an_interruption(corpus, vectors, tmp_path, monkeypatch):
    def save_and_stop(folder, epochs, arrays, save=checkpoint.save):
        save(folder, epochs, arrays)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_stop)
    for _ in range(3):  # after each epoch, the last too
        with pytest.raises(KeyboardInterrupt):
            train(corpus, tmp_path)
    train(corpus, tmp_path)
    for name in ("vectors.bin", "vectors.vec"):
        assert (tmp_path / name).read_bytes() == (vectors / name).read_bytes()
    assert not (tmp_path / checkpoint.NAME).exists()


def test_an_epoch_reads_each_source_as_often_as_its_weight(corpus):
    blocks = Blocks(corpus, {"a": 2.5, "b": 0.25})
    everything = list(blocks.sentences(range(len(blocks.sizes))))
    assert everything == list(itertools.chain(*corpus.documents("train")))
    read = [line.split()[-1] for block in blocks.epoch(0, 0) for line in blocks.read(block)]
    for last, weight in (("bat", 2.5), ("bi", 0.25)):
        assert read.count(last) == pytest.approx(weight * len(everything) / 2, rel=0.03)


@pytest.mark.parametrize("positional", [True, False])
def test_weights_reach_both_trainers(corpus, tmp_path, positional):
    folder = train(corpus, tmp_path, {"a": 1.5, "b": 0.5}, epochs=1, position_weights=positional)
    model = fasttext.load_model(str(folder / "vectors.bin"))
    counts = dict(zip(*model.get_words(include_freq=True), strict=True))
    assert counts["bat"] / counts["bi"] == pytest.approx(3, rel=0.05)


def test_a_corpus_too_small_and_a_rate_too_high(corpus, tmp_path):
    with pytest.raises(UserError, match=r"fasttext.min_count: the corpus is too small"):
        train(corpus, tmp_path, min_count=5000)
    with pytest.raises(UserError, match=r"fasttext.learning_rate"):
        train(corpus, tmp_path, learning_rate=1000)


VEC = "3 2\nbat 1 2\n10\u00a0000 3e0 -4\na\u2028b .5 6\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.vec", VEC),
        ("a.vec", "\ufeff" + VEC.replace("\n", " \r\n\r\n")),
        ("a.txt", VEC[4:].replace(" ", "\t").rstrip()),
        ("A.VEC.gz", gzip.compress(VEC.encode())),
    ],
    ids=range(4),
)
def test_vec_files_as_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    found = load_vectors(Path(tmp_path / name))
    assert found.words == ["bat", "10\u00a0000", "a\u2028b"]
    (rows,) = found.embed([("Bat", "10\u00a0000", "a\u2028b", "ez")])
    assert rows.tolist() == [[1, 2], [3, -4], [0.5, 6], [0, 0]] and not found.knows("ez")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VEC.replace(" -4", ""), "a.vec:3: expected a word and 2 numbers, but 1"),
        (VEC.replace("3 2", "4 2"), "has 3 words, but says 4. It may be cut short"),
        (VEC.replace(".5", "0,5"), "a.vec:4"),
        (VEC.replace(".5", "nan"), "a.vec:4: a number is not finite"),
        (VEC.replace(" ", ","), "a.vec:1"),
        ("", "a.vec:1"),
    ],
)
def test_bad_vec_files(tmp_path, content, message):
    (tmp_path / "a.vec").write_text(content)
    with pytest.raises(UserError, match=message):
        load_vectors(Path(tmp_path / "a.vec"))


def test_a_bin_may_be_gzipped_but_not_cut(vectors, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    whole, path = (vectors / "vectors.bin").read_bytes(), Path(tmp_path / "a.bin")
    (packed := Path(tmp_path / "a.bin.gz")).write_bytes(gzip.compress(whole, 1))
    assert np.array_equal(load_vectors(packed)["Ane"], load_vectors(vectors / "vectors.bin")["Ane"])
    for size in (4, 30, 70, 200, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match="cut short"):
            load_vectors(path)
    path.write_bytes(b"3 2\nbat ")
    with pytest.raises(UserError, match=r"not a fastText .bin"):
        load_vectors(path)


def test_position_weights_are_learnt_on_any_number_of_threads(corpus, tmp_path):
    few, many = (
        np.load(train(corpus, tmp_path, threads=n) / "positions.npy").std() for n in (2, 32)
    )
    assert np.abs(np.load(tmp_path / "positions.npy")).max() < 1.1 * kernel.POSITION_LIMIT
    assert few > 0.01 and 0.5 < many / few < 2
