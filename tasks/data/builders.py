"""The named benchmarks as a TensorFlow Datasets builder, with a config for each."""

import contextlib
import io
import itertools
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
import tensorflow_datasets as tfds
from tensorflow_datasets.core.writer import ExampleWriter

from bert_flax import files
from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from tasks.data.catalogue import Benchmark, File, all_benchmarks, benchmark_named, bibtex
from tasks.data.read import examples_of, read_labelled
from tasks.kinds import Kind
from tasks.kinds.example import Example, WarningCounts

log = logging.getLogger(__name__)


class _ParquetWriter(ExampleWriter):
    """TFDS 4.9.10's own Parquet writer loses most of the examples after the first hundred."""

    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        column = pyarrow.array([example for _, example in examples], pyarrow.binary())
        pyarrow.parquet.write_table(pyarrow.table({"data": column}), os.fspath(path))


class BertFlaxBenchmarks(tfds.core.GeneratorBasedBuilder):
    """Examples as `inputs` and `labels`. TFDS shuffles them, so `index` keeps their order."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [  # noqa: RUF012
        tfds.core.BuilderConfig(name=reading.cache_name)
        for benchmark in all_benchmarks()
        for reading in benchmark.by_kind().values()
    ]

    def __init__(self, benchmark: Benchmark, copies: Path | None, **options: Any) -> None:
        """With `copies`, a folder of the benchmarks' files, nothing is downloaded."""
        self._benchmark = benchmark
        self._copies = copies
        super().__init__(config=benchmark.cache_name, **options)

    def _info(self) -> Any:
        texts = tfds.features.Sequence(tfds.features.Text())
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(
                {"index": np.int32, "inputs": texts, "labels": texts}
            ),
            homepage=self._benchmark.address,
            citation="\n\n".join(map(bibtex, self._benchmark.references)),
            license=self._benchmark.licence,
        )

    def _example_writer(self) -> Any:
        if self.info.file_format == tfds.core.FileFormat.PARQUET:
            return _ParquetWriter(self.info.file_format)
        return super()._example_writer()

    def _split_generators(self, manager: Any) -> dict[str, Any]:
        paths = {
            split: [_fetch(self._benchmark, file, self._copies, manager) for file in parts]
            for split, parts in self._benchmark.files.items()
        }
        return {split: self._generate_examples(parts) for split, parts in paths.items()}

    def _generate_examples(self, paths: list[Path]) -> Iterator[tuple[int, dict[str, Any]]]:
        examples = itertools.chain.from_iterable(map(self._read, paths))
        for index, (inputs, labels) in enumerate(examples):
            yield index, {"index": index, "inputs": list(inputs), "labels": list(labels)}

    def _read(self, path: Path) -> list[Example]:
        with tempfile.TemporaryDirectory() as scratch:
            if path.suffix == ".zip":
                path = _unzipped(path, Path(scratch))
            # Its warnings are dropped, since a user cannot mend a published file.
            kind = self._benchmark.kind
            tally = WarningCounts()
            records = read_labelled(path, kind, self._benchmark.columns, tally)
            return examples_of(path, records, kind, (), tally)


def read_benchmark(
    name: str, copies: Path | None, kind: Kind | None = None
) -> dict[str, list[Example]]:
    """The benchmark's examples, by split.

    `copies` is a folder that has its files, which are then read on every call. Without it, they are
    downloaded once and kept in the user's cache.
    """
    benchmark = benchmark_named(name, kind)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        tfds.disable_progress_bar()
        # ArrayRecord, in which earlier releases prepared them, exists only for Linux.
        is_prepared = not copies and benchmark.is_at_hand(None)
        builder = BertFlaxBenchmarks(
            benchmark,
            copies,
            data_dir=scratch if copies else files.cache() / "tfds",
            file_format=None if is_prepared else "parquet",
        )
        builder.download_and_prepare(
            download_dir=f"{scratch}/downloads",
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
        sources = builder.as_data_source()
        splits = {
            split: list(map(_example, sorted(sources[split], key=lambda record: record["index"])))
            for split in benchmark.files
        }
    for split, size in benchmark.sizes.items():
        if (found := len(splits[split])) != size:
            log.warning(
                "%s: its %s set has %s items here and %s as published, so scores may not compare.",
                *(benchmark.name, split, f"{found:,}", f"{size:,}"),
            )
    return splits


def _fetch(benchmark: Benchmark, file: File, copies: Path | None, manager: Any) -> Path:
    address = f"{benchmark.address}/{file.name}"
    path = benchmark.path(file, copies)
    if copies:
        advice = f"Download {address} and save it as {path}."
        local = path
        if not path.exists():
            raise UserError(f"data_dir: a file of `{benchmark.name}` is missing. {advice}")
    else:
        advice = f"Save {address} as DIR/{benchmark.folder}/{file.name}, and set `data_dir: DIR`."
        try:
            local = Path(os.fspath(manager.download(address)))
        except Exception as error:  # TFDS passes on whatever requests raises
            reason = first_line(error)[:120]
            raise UserError(f"The download of {file.name} failed ({reason}). {advice}") from None
    if problem := _problem(local, file):
        raise UserError(
            f"{path if copies else address} is not the published file: {problem}. {advice} "
            "For data of your own, give the task `train` and `test`."
        )
    if not copies:
        files.copy(local, path := path.with_name(file.name))
    return path


def _problem(path: Path, file: File) -> str | None:
    """Why this is not the published file, or None if it seems to be.

    HTML is looked for because a proxy's error page, or GitHub's page about a file, would otherwise
    be read as columns of words.
    """
    with path.open("rb") as stream:
        if stream.read(1000).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            return "it is a web page"
    if file.sha256 and files.checksum(path) != file.sha256:
        return "its checksum differs"
    return None


def _unzipped(path: Path, folder: Path) -> Path:
    """Extract `NAME.jsonl` from `NAME.zip` into `folder`, wherever in the archive it is."""
    wanted = path.with_suffix(".jsonl").name
    try:
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            names = [name for name in archive.namelist() if name.rpartition("/")[2] == wanted]
            if len(names) != 1:
                raise UserError(f"{path} should hold one {wanted}, and it holds {len(names)}.")
            return Path(archive.extract(names[0], os.fspath(folder)))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UserError(
            f"{path} cannot be unpacked ({first_line(error)}). Download it again, or put its "
            f"{wanted} beside it under `data_dir`."
        ) from None


def _example(record: dict[str, Any]) -> Example:
    return Example(*(tuple(text.decode() for text in record[key]) for key in Example._fields))
