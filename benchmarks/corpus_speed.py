"""The corpus builder with its default filters, against datatrove and WikiExtractor, on 2 cores.

    python -m venv peers
    peers/bin/pip install wikiextractor 'datatrove[processing]' spacy orjson pycld2
    PEER_PYTHON=peers/bin/python python benchmarks/corpus_speed.py [jsonl] [mediawiki]

Every time is that of a whole process, from its start.
"""

import bz2
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys

import basque

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.stored import read_stats

RUN = basque.WORK / "speed"
CORES, COPIES = 2, 10


def ours(path, language):
    config = CorpusConfig(sources=[{"name": "text", "path": path}], workers=CORES)
    build_corpus(config, language, RUN / "corpus")
    stats = read_stats(RUN / "corpus")["text"]
    return stats["read"]["words"], stats["train"]["words"] + stats["valid"]["words"]


def program(*arguments):
    python = os.environ.get("PEER_PYTHON", sys.executable)
    done = subprocess.run([python, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def jsonl():
    """The 2.4M real words, in a file for each core, since datatrove shares out whole files."""
    (RUN / "input").mkdir(parents=True)
    lines = [json.dumps({"text": text}) + "\n" for text in basque.texts(basque.DATA / "text")]
    for part in range(CORES):
        (RUN / "input" / f"{part}.jsonl").write_text("".join(lines[part::CORES]))
    (read, kept), seconds, _ = basque.alone(ours, RUN / "input", "eu")
    print(f"JSON Lines: {read / seconds / CORES:,.0f} words/s a core, {kept:,} of {read:,} kept")
    peer = pathlib.Path(__file__).with_name("datatrove_peer.py")
    _, theirs, _ = basque.alone(program, peer, RUN, CORES)
    print(f"datatrove: {read / theirs / CORES:,.0f} words/s a core; {theirs / seconds:.2f}×")


def mediawiki():
    """The sample dump's pages, several times over. Each copy is parsed before it is dropped."""
    (sample,) = (basque.DATA / "formats" / "mediawiki").glob("*shortened.bz2")
    whole = bz2.decompress(sample.read_bytes()).decode()
    head, pages, tail = re.split(r"(  <page>.*</page>\n)", whole, flags=re.S)
    RUN.mkdir(parents=True)
    (dump := RUN / "dump.xml.bz2").write_bytes(
        bz2.compress((head + pages * COPIES + tail).encode())
    )
    (read, _), seconds, _ = basque.alone(ours, dump, "en")
    print(f"MediaWiki: {read:,} words in {seconds:.1f} s")
    for flags in ([], ["--no-templates"]):
        arguments = [dump, "--processes", CORES, "--output", RUN / f"peer{len(flags)}", *flags]
        _, theirs, _ = basque.alone(program, "-m", "wikiextractor.WikiExtractor", *arguments)
        print(f"WikiExtractor {' '.join(flags)}: {theirs:.1f} s; {theirs / seconds:.2f}×")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("jsonl", "mediawiki"):
        shutil.rmtree(RUN, ignore_errors=True)
        {"jsonl": jsonl, "mediawiki": mediawiki}[name]()
    shutil.rmtree(RUN)
