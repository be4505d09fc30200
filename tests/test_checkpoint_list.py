"""Listing checkpoints without Orbax."""

import orbax.checkpoint as ocp

from bert_flax.engine.checkpoints import saved_steps
from bert_flax.files import Path


def test_the_saved_steps_are_those_that_orbax_finds(tmp_path):
    assert saved_steps(Path(tmp_path)) == []
    folder = tmp_path / "checkpoints"
    for name in ("9", "100", "20", "120.orbax-checkpoint-tmp", "notes"):
        (folder / name).mkdir(parents=True)
    (folder / "7").write_text("a file")
    theirs = sorted(found.step for found in ocp.step.standard_name_format().find_all(folder))
    assert saved_steps(Path(tmp_path)) == theirs == [9, 20, 100]
