import fasttext
import numpy as np
import pytest

from bert_flax.files import Path
from classic_embeddings.fasttext.vectors import load_vectors, word_vector


@pytest.mark.parametrize("is_lower", [True, False])
def test_only_a_lower_cased_bin_is_asked_in_lower_case(tmp_path, is_lower):
    text = "Ane etxea Bilbon du\n" * 50
    (tmp_path / "text").write_text(text.lower() if is_lower else text)
    settings = {"dim": 4, "bucket": 100, "thread": 1, "verbose": 0}
    model = fasttext.train_unsupervised(str(tmp_path / "text"), **settings)
    model.save_model(str(tmp_path / "model.bin"))
    vectors = load_vectors(Path(tmp_path / "model.bin"))
    for word in ("Etxea", "Bilbon", "ETXEKO"):
        assert np.array_equal(vectors[word], word_vector(model, word.lower() if is_lower else word))
    assert vectors.knows("Etxea") == is_lower and vectors.knows("Bilbon")
