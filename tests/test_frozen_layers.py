import os
import signal

import numpy as np
import pytest
import safetensors.numpy
import transformers
from test_fit_checkpoints import TASK, saved

from bert_flax.errors import Interrupted, UserError
from bert_flax.files import Path
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace
from tasks.systems.training import Trial


@pytest.fixture(scope="module")
def source(tokenizer, tmp_path_factory):
    """A BERT of three layers, from transformers."""
    folder = tmp_path_factory.mktemp("three-layers")
    shape = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.set_seed(0)
    config = transformers.BertConfig(tokenizer.size, num_hidden_layers=3, **shape)
    transformers.BertForPreTraining(config).save_pretrained(folder)
    tokenizer.save(Path(folder))
    return folder


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def test_frozen_weights_stay_the_export_is_whole_and_a_stopped_fit_ends_the_same(
    source, tmp_path, monkeypatch
):
    settings = {"epochs": 2, "best_epoch": True, "layer_decay": 0.5, "learning_rate": 1e-2}
    system = BertSystem(type="bert", model=str(source), freeze_layers=2, length=48, **settings)
    workspace, checkpoint, update = Workspace(Path(tmp_path)), Path(tmp_path / "fit"), Trial.update

    def stopping(self, batch, done):
        if done == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(self, batch, done)

    expected = saved(system.fit(TASK, 0, workspace), tmp_path / "whole")
    monkeypatch.setattr(Trial, "update", stopping)
    with pytest.raises(Interrupted):
        system.fit_or_resume(TASK, 0, workspace, checkpoint, {})
    with np.load(checkpoint) as stored:
        assert any("layer_2" in name for name in stored)
        assert not any("layer_1" in name or "embeddings" in name for name in stored)
    resumed = system.fit_or_resume(TASK, 0, workspace, checkpoint, {})
    assert saved(resumed, tmp_path / "resumed") == expected

    before, after = weights(source), weights(tmp_path / "whole")
    for name in (name for name in after if name.startswith("bert.") and "key.bias" not in name):
        assert np.array_equal(before[name], after[name]) == ("layer.2" not in name), name
    auto = transformers.AutoModelForTokenClassification
    _, report = auto.from_pretrained(tmp_path / "whole", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]


def test_freezing_every_layer_or_random_ones_is_refused(source):
    with pytest.raises(UserError, match=r"leaves no layer of .* to train\. Give at most 2"):
        BertSystem(type="bert", model=str(source), freeze_layers=3).check()
    with pytest.raises(ValueError, match="would stay random"):
        BertSystem(type="bert", pretrained=False, freeze_layers=0)
