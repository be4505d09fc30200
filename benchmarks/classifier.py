"""The Flax BiLSTM classifier against flair's TextClassifier, over the same frozen vectors.

    python benchmarks/classifier.py FIT ... [--task bhtc] [--vectors flair|fasttext] [--seeds 1]

A fit is `flair` for flair's own, or our `pooling`, `optimizer` and `standardise`, as in
`ends,sgd,false`, which is the paper's, or `mean,adam,true`. A score is the best epoch's on dev.

The sizes suit one core: character models of 128 units from one epoch of 660,000 words, or the
vectors of position_weights.py, under 64 units for 10 epochs of 3,000 texts.
"""

import argparse
import logging
import pickle
import tempfile

import basque
import position_weights

from classic_embeddings.words import words
from tasks.systems.lstm import Classifier
from tasks.systems.neural import NamedEmbedder
from tasks.systems.recurrent import (
    FastTextSystem,
    FlairSystem,
    RecurrentSystem,
)
from tasks.systems.recurrent_fit import VectorTable
from tasks.systems.system import Workspace

SETTINGS = {"hidden": 64, "epochs": 10, "batch_size": 64}
TRAINING_TEXTS = 3000


class StoredVectors:
    """The vectors of a task's train and dev texts, computed once and kept on disk."""

    def __init__(self, name, task):
        path = basque.WORK / f"{name}-{task.name}.pickle"
        if not path.exists():
            sentences = [words_of(example) for example in (*task.train, *task.dev)]
            table = VectorTable(embedders(name), sentences, basque.WORK)
            vectors = {sentence: table[number] for number, sentence in enumerate(sentences)}
            path.write_bytes(pickle.dumps(vectors))
        self.vectors = pickle.loads(path.read_bytes())
        self.width = self.vectors[words_of(task.train[0])].shape[1]

    def embed(self, sentences):
        return (self.vectors[sentence] for sentence in sentences)


def words_of(example):
    return tuple(words(" ".join(example.inputs)))


def embedders(name):
    if name == "fasttext":
        return FastTextSystem(type="fasttext").embedders(position_weights.run_folder("positional"))
    from classic_embeddings.flair.config import FlairConfig
    from classic_embeddings.flair.train import train_language_models

    config = FlairConfig(hidden=128, embedding=32, length=100, batch_size=50, epochs=1)
    run = basque.WORK / "character-models"
    (run / "flair").mkdir(parents=True, exist_ok=True)
    corpus = basque.corpus(part="paragraphs")
    train_language_models(config, corpus, run / "flair", seed=0, weights={})
    return FlairSystem(type="flair", pooled=False).embedders(run)


def ours(task, stored, seed, **settings):
    class System(RecurrentSystem):
        def embedders(self, run):
            return [NamedEmbedder("stored", stored)]

    fitted = System(**SETTINGS | settings).fit(task, seed, Workspace(basque.WORK))
    return basque.on_dev(task, fitted)


def peer(task, stored, seed):
    import flair
    import torch
    from flair.data import Corpus, Sentence
    from flair.embeddings import DocumentRNNEmbeddings, TokenEmbeddings
    from flair.models import TextClassifier
    from flair.trainers import ModelTrainer

    class Frozen(TokenEmbeddings):
        embedding_length = stored.width

        def __init__(self):
            super().__init__()
            self.name, self.static_embeddings = "frozen", True

        def _add_embeddings_internal(self, sentences):
            for sentence in sentences:
                vectors = stored.vectors[tuple(token.text for token in sentence)]
                for token, vector in zip(sentence, torch.from_numpy(vectors), strict=True):
                    token.set_embedding(self.name, vector)

        def to_params(self):
            return {}

    def sentence(example):
        return Sentence(list(words_of(example))).add_label("class", example.labels[0])

    logging.getLogger("flair").setLevel(logging.ERROR)
    flair.set_seed(seed)
    train, dev = (list(map(sentence, split)) for split in (task.train, task.dev))
    corpus = Corpus(train, dev, sample_missing_splits=False)
    document = DocumentRNNEmbeddings(
        [Frozen()],
        SETTINGS["hidden"],
        bidirectional=True,
        dropout=Classifier.dropout,
        rnn_type="LSTM",
    )
    labels = corpus.make_label_dictionary("class", add_dev_test=True)
    trainer = ModelTrainer(TextClassifier(document, "class", label_dictionary=labels), corpus)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(
            folder,
            max_epochs=SETTINGS["epochs"],
            mini_batch_size=SETTINGS["batch_size"],
            embeddings_storage_mode="none",  # or dev keeps its texts' vectors of the first epoch
            use_final_model_for_eval=True,  # or it would save each best epoch
            save_final_model=False,
        )
        with open(f"{folder}/loss.tsv") as log:
            header, *epochs = (line.rstrip("\n").split("\t") for line in log)
    return 100 * max(float(epoch[header.index("DEV_F1")]) for epoch in epochs)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("fits", nargs="+")
    parser.add_argument("--task", choices=("bhtc", "bec"), default="bhtc")
    parser.add_argument("--vectors", choices=("flair", "fasttext"), default="flair")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    task = basque.shortened(basque.task(arguments.task), TRAINING_TEXTS)
    stored, seeds = StoredVectors(arguments.vectors, task), range(arguments.seeds)
    for fit in arguments.fits:
        if fit == "flair":
            scores = [peer(task, stored, seed) for seed in seeds]
        else:
            settings = dict(
                zip(("pooling", "optimizer", "standardise"), fit.split(","), strict=True)
            )
            scores = [ours(task, stored, seed, **settings) for seed in seeds]
        print(f"{fit}: {basque.summary(scores)}")


if __name__ == "__main__":
    main()
