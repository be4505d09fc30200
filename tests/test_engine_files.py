"""The engine's own reading and writing of Orbax's and TensorBoard's files, against theirs."""

import math
import subprocess
import sys

import orbax.checkpoint as ocp
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from bert_flax.engine import logbook
from bert_flax.engine.checkpoints import saved_steps
from bert_flax.files import Path


def records(path):
    data = path.read_bytes()
    while data:
        size = int.from_bytes(data[:8], "little")
        yield data[12 : 12 + size]
        data = data[16 + size :]


def test_the_saved_steps_are_those_that_orbax_finds(tmp_path):
    assert saved_steps(Path(tmp_path)) == []
    folder = tmp_path / "checkpoints"
    for name in ("9", "100", "20", "120.orbax-checkpoint-tmp", "notes"):
        (folder / name).mkdir(parents=True)
    (folder / "7").write_text("a file")
    theirs = sorted(found.step for found in ocp.step.standard_name_format().find_all(folder))
    assert saved_steps(Path(tmp_path)) == theirs == [9, 20, 100]


def test_tensorboardx_reads_the_events_and_frames_them_alike(tmp_path):
    with logbook.Logbook(Path(tmp_path), done=299) as book:
        book.write(logbook.TRAIN, 1_000_000, {"loss": 2.5, "length": 128, "flop_utilisation": None})
        book.write(logbook.HELD_OUT, 1_000_000, {"loss": math.inf})
    (path,) = (tmp_path / "tensorboard").glob("events.out.tfevents.*")
    version, start, *rows = map(Event.FromString, records(path))
    assert version.file_version == "brain.Event:2" and version.wall_time > 1e9
    assert (start.step, start.session_log.status) == (300, SessionLog.START)
    assert [(row.step, {v.tag: v.simple_value for v in row.summary.value}) for row in rows] == [
        (1_000_000, {"train/loss": 2.5, "train/length": 128}),
        (1_000_000, {"held_out/loss": math.inf}),
    ]

    writer = RecordWriter(str(tmp_path / "theirs"))
    for record in records(path):
        writer.write(record)
    writer.close()
    assert path.read_bytes() == (tmp_path / "theirs").read_bytes()


def test_listing_checkpoints_and_logging_import_nothing_slow(tmp_path):
    program = """
import sys
from bert_flax.engine import checkpoints, logbook
from bert_flax.files import Path
with logbook.Logbook(Path(sys.argv[1]), 0) as book:
    book.write(logbook.TRAIN, 1, {"loss": 1.0})
print(checkpoints.saved_steps(Path(sys.argv[1])), {"jax", "orbax", "torch"} & set(sys.modules))
"""
    (tmp_path / "checkpoints/7").mkdir(parents=True)
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output == "[7] set()\n"
