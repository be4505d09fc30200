"""The Flax BiLSTM-CRF against flair's SequenceTagger, on EIEC, over the same frozen vectors.

    python benchmarks/tagger.py [--epochs 40] [--seeds 1]

Both have the paper's settings but for the most epochs. Each side's time is its whole fit: looking
up vectors, compiling, training, and scoring dev after each epoch. Run cbow_speed.py first.
"""

import argparse
import functools
import logging
import tempfile
import time

import basque

from classic_embeddings.fasttext.vectors import load_vectors
from tasks.kinds.spans import chunks

VECTORS = basque.WORK / "positional" / "vectors.bin"


def ours(epochs, seed):
    from tasks.systems.recurrent import FastTextSystem
    from tasks.systems.system import Workspace
    from tasks.systems.training import Annealing

    task, workspace = basque.task("eiec"), Workspace(basque.WORK)
    system = FastTextSystem(type="fasttext", model=VECTORS, epochs=epochs)
    workspace.once("model", system, lambda: system.embedders(basque.WORK))
    verdicts, has_ended = [], Annealing.has_ended
    Annealing.has_ended = lambda self, scores: verdicts.append(0) or has_ended(self, scores)
    start = time.perf_counter()
    fitted = system.fit(task, seed, workspace)
    rate = len(verdicts) * len(task.train) / (time.perf_counter() - start)
    inputs, gold = zip(*task.test, strict=True)
    return rate, task.kind.headline(gold, fitted.predict(inputs))


def peer(epochs, seed):
    import flair
    import torch
    from flair.data import Corpus, Sentence
    from flair.embeddings import TokenEmbeddings
    from flair.embeddings.base import register_embeddings
    from flair.models import SequenceTagger
    from flair.trainers import ModelTrainer

    task, vectors = basque.task("eiec"), load_vectors(VECTORS)

    vector = functools.cache(lambda word: torch.from_numpy(vectors[word]))

    @register_embeddings
    class Frozen(TokenEmbeddings):
        embedding_length = vectors.width

        def __init__(self):
            super().__init__()
            self.name, self.static_embeddings = "frozen", True

        def _add_embeddings_internal(self, sentences):
            for token in (token for sentence in sentences for token in sentence):
                token.set_embedding(self.name, vector(token.text))

        def to_params(self):
            return {}

        @classmethod
        def from_params(cls, params):
            return cls()

    def sentence(example):
        made = Sentence(list(example.inputs))
        for start, end, kind in chunks(example.labels):
            made[start:end].add_label("ner", kind)
        return made

    logging.getLogger("flair").setLevel(logging.ERROR)
    flair.set_seed(seed)
    train, dev = (list(map(sentence, split)) for split in (task.train, task.dev))
    corpus = Corpus(train, dev, sample_missing_splits=False)
    tagger = SequenceTagger(Frozen(), corpus.make_label_dictionary("ner"), "ner")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        ModelTrainer(tagger, corpus).train(
            folder, max_epochs=epochs, embeddings_storage_mode="cpu", save_final_model=False
        )
        seconds = time.perf_counter() - start
        with open(f"{folder}/loss.tsv") as log:  # a header, then a line for each epoch
            rate = (len(log.readlines()) - 1) * len(train) / seconds
        tagger = SequenceTagger.load(f"{folder}/best-model.pt")
    test = [Sentence(list(example.inputs)) for example in task.test]
    tagger.predict(test, force_token_predictions=True)
    predicted = [[token.get_label("ner", "O").value for token in one] for one in test]
    return rate, task.kind.headline([example.labels for example in task.test], predicted)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        rate, f1 = basque.alone(ours, arguments.epochs, seed)[0]
        their_rate, their_f1 = basque.alone(peer, arguments.epochs, seed)[0]
        print(
            f"seed {seed}: F1 {f1:.2f} at {rate:.0f} sentences/s; flair {their_f1:.2f} at "
            f"{their_rate:.0f}; {rate / their_rate:.2f}×"
        )


if __name__ == "__main__":
    main()
