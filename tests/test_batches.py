import collections
import itertools
import random

import numpy as np
import pytest

from bert_flax.corpus.stored import Corpus, Counts
from bert_flax.data import samplers
from bert_flax.data import store as storing
from bert_flax.data.batches import Examples, MaskingConfig, choose_words
from bert_flax.data.store import TokenStore, build_store
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.parallel import prefetch
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer


@pytest.fixture(scope="module")
def store(trained, tokenizer):
    return TokenStore.open(trained.output / "tokens", "train", tokenizer)


def made_up(sizes, sources=None):
    """A store of documents with sentences of these sizes."""
    sentences = np.cumsum([0, *itertools.chain(*sizes)])
    documents = np.cumsum([0, *map(len, sizes)])
    return TokenStore(np.arange(sentences[-1]), sentences, documents, sources or {"a": len(sizes)})


def sample(store, length, count, weights=None):
    draws = np.random.default_rng(0).random((count, samplers.DRAWS))
    return samplers.PairSampler(store, length, 0, weights or {})(np.arange(count), draws)


def restored(batch):
    """The ids before masking, and which were chosen."""
    ids, chosen = batch.ids.copy(), np.zeros_like(batch.groups)
    rows = np.nonzero(batch.scored)[0]
    ids[rows, batch.positions[batch.scored]] = batch.targets[batch.scored]
    chosen[rows, batch.positions[batch.scored]] = True
    return ids, chosen


def test_the_store_holds_the_corpus(trained, tokenizer, store):
    documents = list(Corpus.open(trained.output / "corpus").documents("train"))
    expected = tokenizer.encode(list(itertools.chain(*documents)))
    assert [part.tolist() for part in np.split(store.ids, store.sentences[1:-1])] == expected
    assert np.diff(store.documents).tolist() == [len(document) for document in documents]


def test_ids_from_another_tokenizer_are_refused(trained, tokenizer):
    other = Tokenizer(tokenizer.definition.replace("▁eta", "▁xyz"))
    assert other.size == tokenizer.size
    with pytest.raises(UserError, match="another vocabulary"):
        TokenStore.open(trained.output / "tokens", "train", other)


@pytest.mark.parametrize("single_share", [0, 0.9])
@pytest.mark.parametrize("length", [16, 128, 512])
def test_pairs_are_what_their_label_says(length, single_share):
    rng = np.random.default_rng(1)
    counts = np.where(rng.random(600) < single_share, 1, rng.geometric(0.15, 600))
    store = made_up([rng.integers(1, 60, count) for count in counts])
    pair = sample(store, length, 20_000)
    starts = store.sentences[store.documents]

    def document(piece):
        return np.searchsorted(starts, piece, side="right") - 1

    a_end, b_end, true = pair.a_start + pair.a_length, pair.b_start + pair.b_length, ~pair.is_random
    assert abs(true.mean() - 0.5) < 0.02
    assert min(pair.a_length.min(), pair.b_length.min()) >= 1
    assert (pair.a_length + pair.b_length).max() == length - 3
    home = document(pair.a_start)
    assert (document(a_end - 1) == home).all()
    assert ((document(pair.b_start) == home) == true).all()
    assert ((document(b_end - 1) == home) == true).all()
    assert (pair.b_start >= a_end)[true].all()
    untrimmed = pair.a_length + pair.b_length < length - 3
    assert np.isin(a_end[untrimmed], store.sentences).all()
    assert (pair.b_start == a_end)[true & untrimmed].all()
    # B runs on into further documents only among those of one sentence.
    spans = document(pair.b_start) != document(b_end - 1)
    assert (counts[document(pair.b_start[spans])] == 1).all()
    assert (counts[document(b_end[spans] - 1)] == 1).all()


def test_the_longer_side_is_trimmed_at_either_end():
    store = made_up([[100, 5], [100, 5]])
    pair = sample(store, 32, 2000)
    true = ~pair.is_random
    assert (pair.a_length[true] == 24).all() and (pair.b_length[true] == 5).all()
    assert {0, 76} <= set(pair.a_start[true] % 105)


def test_a_short_documents_pair_is_no_longer_for_being_random():
    pair = sample(made_up([[10] * 3] * 500 + [[10] * 500] * 3), 512, 5000)
    lengths = (pair.a_length + pair.b_length)[pair.a_start < 500 * 30]
    assert lengths.max() == 30


def test_one_pair_in_ten_aims_shorter():
    pair = sample(made_up([[1] * 100_000] * 2), 128, 5000)
    assert (pair.a_length + pair.b_length < 125).mean() == pytest.approx(0.1, abs=0.015)


def test_an_epoch_visits_every_window_as_often_as_its_weight_says():
    store = made_up([[5, 5]] * 300, {"a": 100, "b": 100, "c": 100})
    pair = sample(store, 16, 2 * 400, {"b": 2.5, "c": 0.5})
    first, second = (pair.a_start // 10).reshape(2, -1)
    visits = np.bincount(first, minlength=300).reshape(3, 100)
    assert [sorted(collections.Counter(row).items()) for row in visits] == [
        [(1, 100)],
        [(2, 50), (3, 50)],
        [(0, 50), (1, 50)],
    ]
    assert set(first) != set(second)
    drawn = np.bincount(pair.b_start[pair.is_random] // 1000) / pair.is_random.sum()
    assert drawn == pytest.approx([1 / 4, 2.5 / 4, 0.5 / 4], abs=0.06)


def test_choosing_words_matches_a_plain_loop():
    rng = np.random.default_rng(2)
    is_text = rng.random((300, 40)) < 0.9
    is_text[:, 0] = False
    starts = rng.random(is_text.shape) < 0.35
    starts[:, 1:] |= ~is_text[:, :-1]
    budget, draws = rng.integers(1, 12, 300), rng.random(is_text.shape)
    chosen = choose_words(starts, is_text, budget, draws)
    for row in range(300):
        word, expected = np.cumsum(starts[row] & is_text[row]) * is_text[row], []
        for number in np.argsort(draws[row]):
            places = np.flatnonzero(word == number).tolist()
            if number and len(expected) + len(places) <= budget[row]:
                expected += places
        assert np.flatnonzero(chosen[row]).tolist() == sorted(expected)


def test_words_are_masked_whole(tmp_path):
    pieces = [*SPECIAL_PIECES, "▁Mediku", "aren", "era", "▁", "x", "▁,", "▁da", "▁[", "▁]"]
    tokenizer = Tokenizer.from_unigram((piece, -1.0) for piece in pieces)
    sentence = "Medikuarenera, xx da😀 da [SEP] da"
    assert tokenizer.pieces(tokenizer.encode([sentence])[0])[:9] == [
        *["▁Mediku", "aren", "era", "▁,", "▁", "x", "x", "▁da", "[UNK]"]
    ]
    corpus = Corpus(Path(tmp_path), {"a": {"train": Counts(3), "valid": Counts(3)}})
    for split in ("train", "valid"):
        (tmp_path / split).mkdir()
        corpus.path(split, "a").write_text(f"{sentence}\n{sentence}\n\u200b\n\n" * 3)
    build_store(corpus, tokenizer, Path(tmp_path))
    store = TokenStore.open(Path(tmp_path), "train", tokenizer)

    for length in (20, 40):  # the first trims, and so cuts words
        batch = Examples(store, tokenizer, MaskingConfig(), length, 0).batch(0, 1000)
        ids, chosen = restored(batch)
        assert ((ids == tokenizer.special.sep).sum(axis=1) == 2).all()
        assert not chosen[np.isin(ids, [0, 2, 3])].any()
        goes_on = np.isin(ids[:, 1:], [1, 6, 7, 9]) & ~np.isin(ids[:, :-1], [2, 3])
        assert (chosen[:, 1:] == chosen[:, :-1])[goes_on].all()
        comma = ids[:, 1:] == 10
        assert (chosen[:, 1:] != chosen[:, :-1])[comma].any() and chosen[ids == 5].any()


@pytest.mark.parametrize(("length", "masks"), [(64, 10), (128, 19), (512, 77)])
def test_layout_and_rates(store, tokenizer, length, masks):
    batch = Examples(store, tokenizer, MaskingConfig(), length, 0).batch(0, 2000)
    ids, chosen = restored(batch)
    sizes = batch.groups.sum(axis=1)
    assert batch.positions.shape[1] == masks
    assert (ids[:, 0] == 2).all() and (ids[np.arange(2000), sizes - 1] == 3).all()
    assert ((ids == 0) == ~batch.groups).all()
    after_first_sep = np.cumsum(ids == 3, axis=1) - (ids == 3) == 1
    assert (batch.segments == after_first_sep).all()
    assert batch.ids.min() >= 0 and batch.ids.max() < tokenizer.size
    assert (batch.targets[~batch.scored] == 0).all()

    assert (chosen.sum(axis=1) <= np.rint(0.15 * sizes)).all()
    assert chosen.sum() > 0.995 * np.rint(0.15 * sizes).sum()
    seen, original = batch.ids[chosen], ids[chosen]
    assert (seen == 4).mean() == pytest.approx(0.8, abs=0.01)
    assert (seen == original).mean() == pytest.approx(0.1, abs=0.01)
    assert (seen[seen != original] >= 4).all()


@pytest.mark.parametrize("step", [0, 7, 900_000])
def test_slices_join_into_the_same_batch_at_any_step(store, tokenizer, step):
    def examples(seed=0):
        return Examples(store, tokenizer, MaskingConfig(), 128, seed)

    whole = examples().batch(step * 32, 32)
    for hosts in (2, 4):
        share = 32 // hosts
        slices = [examples().batch(step * 32 + host * share, share) for host in range(hosts)]
        for field, parts in zip(whole, zip(*slices, strict=True), strict=True):
            np.testing.assert_array_equal(field, np.concatenate(parts))
    assert (whole.ids != examples(seed=1).batch(step * 32, 32).ids).any()


def test_masks_are_fresh_each_epoch(tokenizer):
    store = made_up([[30, 30]] * 2)
    examples = Examples(store, tokenizer, MaskingConfig(whole_words=False), 64, 0)
    positions = examples.batch(0, 20 * examples.epoch_size).positions
    assert len(np.unique(positions, axis=0)) == len(positions)


def test_prefetch_keeps_the_order_and_passes_errors_on():
    assert list(prefetch((step * 2 for step in range(10)), 4)) == list(range(0, 20, 2))
    with pytest.raises(ZeroDivisionError):
        list(prefetch((1 / (step - 3) for step in range(10)), 4))


def test_the_store_has_the_ids_of_whole_sentences(tokenizer):
    rng, letters = random.Random(0), "aeñ,=中▁\u0301\u200b\u00a8\ufb01"
    words = ["".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(300)]
    sentences = [" ".join(["da", *rng.choices(words, k=8)]) for _ in range(200)]
    encoded = storing._Encoder(tokenizer, "<u2")([sentences])[0]
    assert [np.frombuffer(ids, "<u2").tolist() for ids in encoded] == tokenizer.encode(sentences)
