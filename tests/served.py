"""Predictors over a stand-in model, and a server for them in this process."""

import contextlib
import functools
import threading
import time
import zlib

import httpx
import numpy as np

from bert_flax.corpus.sentences import SentenceConfig
from bert_flax.language import Language
from tasks.inference.calibration import Calibration, Curve
from tasks.inference.decoding import Decoder
from tasks.inference.predictor import Predictor
from tasks.inference.segment.segmenter import Cutter, Segmenter
from tasks.kinds import KINDS, Problem
from tasks.server import server
from tasks.server.batching import Batcher
from tasks.server.intake import Refusal, only_for
from tasks.systems.majority import FittedChain

LABELS = {
    "entities": ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"],
    "tagging": ["ADJ", "NOUN", "PROPN", "PUNCT", "VERB"],
    "classification": ["culture", "economy", "sport"],
    "multilabel": ["culture", "economy", "sport", "weather"],
    "regression": [],
    "stance": ["AGAINST", "FAVOR", "NONE"],
    "span_pair": ["false", "true"],
    "treebank": ["nsubj", "root"],
}
PROBLEM_TYPES = {"multilabel": "multi_label_classification", "regression": "regression"}
NAMES = {"Miren": 1, "Etxeberria": 3, "Bilbon": 0, "محمد": 1, "القاهرة": 0, "𐌰𐌻𐌰": 1}
PARSER = FittedChain({}, ["NOUN", "Case=Abs", "lemma", "nsubj"], 1)


class StandIn:
    """It knows a few names, and hashes all else. A test can watch it, hold it up or break it."""

    def __init__(self, kind, labels):
        self.kind, self.width = KINDS[kind], max(len(labels), 1)
        self.decoder = Decoder(labels, PROBLEM_TYPES.get(kind))
        self.batches, self.released = [], threading.Event()

    def decode(self, inputs):
        self.batches.append([" ".join(one) for one in inputs])
        if any("hold" in one for one in self.batches[-1]):
            assert self.released.wait(60)
        if "break" in self.batches[-1]:
            raise RuntimeError("broken")
        if self.kind.problem is Problem.TREE:
            return PARSER.decode(inputs)
        places = [one if self.kind.labels_words else [" ".join(one)] for one in inputs]
        return self.decoder([np.array([self.logits(place) for place in one]) for one in places])

    def logits(self, place):
        logits = np.array([zlib.crc32(place.encode()) >> 4 * n & 15 for n in range(self.width)])
        logits = (logits - 7.3) / 3
        if self.kind.name == "entities":
            logits[NAMES.get(place, -1)] += 6
        return logits


@functools.cache
def cutter():
    segmenter = Segmenter.learn("eu", [("Miren", "Bilbon", "bizi", "da", ".")])
    return Cutter(segmenter, Language.of("eu").stops, SentenceConfig())


def stand_in(kind, *, pairs=False, labels=None):
    labels = labels or LABELS[kind]
    calibration = Calibration(Curve(1, 1), Curve(1, 1), 0.5 if kind == "regression" else None)
    return Predictor(StandIn(kind, labels), KINDS[kind], labels, "eu", pairs, calibration, cutter)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def behind_a_proxy(app, prefix):
    """As nginx's `location /prefix/ { proxy_pass http://server/; }`: the app never sees it."""

    async def proxy(scope, receive, send):
        handler = app if scope["path"].startswith(f"{prefix}/") else Refusal(404, "Not ours.")
        await handler(scope | {"path": scope["path"].removeprefix(prefix)}, receive, send)

    return proxy


@contextlib.contextmanager
def serving(predictor, allowed_hosts=(), *, port=0, prefix=""):
    """Gives a client, whose `server` is uvicorn's."""
    with (
        server.listen("127.0.0.1", port) as listener,
        contextlib.closing(Batcher(predictor)) as work,
    ):
        app = only_for(server.make_app(predictor, work), allowed_hosts)
        running = server.make_server(behind_a_proxy(app, prefix))
        address = server.url(*listener.getsockname())
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with client_of(address) as client:
                client.server = running
                yield client
        finally:
            if isinstance(getattr(predictor, "model", None), StandIn):
                predictor.model.released.set()
            running.should_exit = True
            thread.join()


def client_of(address):
    # Loading certificates would take longer than most tests, and there is no TLS.
    return httpx.Client(base_url=address, timeout=60, trust_env=False, verify=False)
