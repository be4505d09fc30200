"""`bert-flax serve` under 32 clients, against `predict` on the same texts.

    python benchmarks/server.py BUNDLE FILE [--clients 32] [--seconds 6] [--rounds 2]

FILE is anything that `predict --file` reads, best with a sentence on each line. A request has one
of its sentences, or a paragraph of six. Each client sends its next request as soon as it has an
answer. Then `predict` labels and prints the texts that were sent. Neither side's start-up counts.
The clients share the machine with the server, so they send ready-made bytes and parse later.
"""

import argparse
import asyncio
import itertools
import json
import re
import subprocess
import sys
import time

import numpy as np
import uvloop
from tabulate import tabulate

from tasks.inference.bundle import open_bundle

SENTENCES_IN_PARAGRAPH = 6
SERVE = [sys.executable, "-c", "import sys, tasks.cli; sys.exit(tasks.cli.main())", "serve"]


def paragraphs(sentences, labels_words):
    """Raw sentences are joined if the model will cut them again. Otherwise they are listed."""
    for start in range(0, len(sentences), SENTENCES_IN_PARAGRAPH):
        group = sentences[start : start + SENTENCES_IN_PARAGRAPH]
        is_raw = labels_words and all(isinstance(one, str) for one in group)
        yield [" ".join(group)] if is_raw else group


def encoded(texts):
    body = json.dumps({"texts": texts}, ensure_ascii=False).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


async def load(port, requests, clients, seconds):
    """Each request's texts, latency and body, or None for the body of one that was lost."""
    answers, deadline = [], time.perf_counter() + seconds

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < deadline:
            texts, request = next(requests)
            writer.write(request)
            try:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"length: (\d+)", head)[1]))
            except (OSError, EOFError):
                head = b""
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            is_answered = head.startswith(b"HTTP/1.1 200")
            answers.append((texts, time.perf_counter() - start, body if is_answered else None))
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return answers


def labels_of(record):
    label = record.get("tags", record.get("labels", record.get("label")))
    return round(label, 2) if isinstance(label, float) else label


def compare(predictor, port, requests, options):
    requests = itertools.cycle([(texts, encoded(texts)) for texts in requests])
    uvloop.run(load(port, requests, options.clients, 1))
    serving = predicting = generating = words = lost = differing = 0
    latencies = []
    for _ in range(options.rounds):
        start, cpu = time.perf_counter(), time.process_time()
        answers = uvloop.run(load(port, requests, options.clients, options.seconds))
        serving += time.perf_counter() - start
        generating += time.process_time() - cpu
        latencies += [latency for _, latency, _ in answers]
        lost += sum(body is None for *_, body in answers)

        items = [item for texts, _, body in answers if body for item in texts]
        start = time.perf_counter()
        lines = [json.dumps(record, ensure_ascii=False) for record in predictor.stream(items)]
        predicting += time.perf_counter() - start

        words += sum(len((i if isinstance(i, str) else " ".join(i)).split()) for i in items)
        served = (one for *_, body in answers if body for one in json.loads(body)["predictions"])
        pairs = zip(served, map(json.loads, lines), strict=True)
        differing += sum(labels_of(one) != labels_of(other) for one, other in pairs)
    median, slow = 1000 * np.percentile(latencies, [50, 99])
    return {
        "predict, words/s": f"{words / predicting:,.0f}",
        "server, words/s": f"{words / serving:,.0f}",
        "ratio": f"{predicting / serving:.2f}",
        "requests": f"{len(latencies):,}",
        "lost": lost,
        "records with other labels": differing,
        "median latency, ms": f"{median:.0f}",
        "99th percentile, ms": f"{slow:.0f}",
        "clients' share of a core": f"{generating / serving:.0%}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundle")
    parser.add_argument("file")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=6, help="of load, in each round")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    predictor = open_bundle(options.bundle)
    sentences = list(itertools.islice(predictor.items_in(options.file), 50_000))
    predictor(sentences[:200])
    loads = {
        "a sentence": [[sentence] for sentence in sentences],
        "a paragraph": list(paragraphs(sentences, predictor.kind.labels_words)),
    }
    command = [*SERVE, options.bundle, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)", server.stdout.readline())[1])
            columns = [compare(predictor, port, requests, options) for requests in loads.values()]
        finally:
            server.terminate()
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(tabulate(rows, ["in a request", *loads], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
