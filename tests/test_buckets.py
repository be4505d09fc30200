"""gs:// against an emulator, in a network namespace that has nothing but loopback.

The storage libraries look for credentials on the network, so the one test here starts this file
as a program inside the namespace, and the checks run there.
"""

import asyncio
import json
import os
import pathlib
import socketserver
import sys
import threading
import types

import fsspec
import pytest
from namespace import run_isolated, start_loopback

PORT = 9023
AWAY, REQUESTS = threading.Event(), []


@pytest.mark.slow
def test_a_run_in_a_bucket(trained, tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    address = f"127.0.0.1:{PORT}"
    environment = os.environ | {
        "STORAGE_EMULATOR_HOST": f"http://{address}",
        "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
        "FSSPEC_GCS": json.dumps({"token": "anon"}),
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": address,
        "GCE_METADATA_ROOT": address,
        "GCE_METADATA_IP": address,
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    run_isolated(__file__, tmp_path, trained.folder, environment=environment)


def start_emulator():
    from gcp_storage_emulator import server as server_module
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import create_server

    def download(request, response, storage, plain=objects.download):
        """Google sends the object's generation, which TensorStore needs and the emulator omits."""
        plain(request, response, storage)
        if response.status < 300:
            stored = storage.get_file_obj(
                request.params["bucket_name"], request.params["object_id"]
            )
            response["x-goog-generation"] = stored["generation"]

    def handle(router, method, plain=server_module.Router.handle):
        REQUESTS.append(router._request_handler.path)
        if AWAY.is_set():
            router._request_handler.send_error(503)
        elif method == "DELETE" and "upload_id" in REQUESTS[-1]:  # the emulator cannot cancel one
            router._request_handler.send_error(204)
        elif "/moveTo/" in REQUESTS[-1]:  # nor move one. Its 501 would be retried for 30 s.
            router._request_handler.send_error(400)
        else:
            plain(router, method)

    objects.download, server_module.Router.handle = download, handle
    socketserver.BaseServer.handle_error = lambda *_: None  # a client that hangs up is no error
    start_loopback()
    server = create_server("127.0.0.1", PORT, in_memory=True, default_bucket="toy")
    server.start()
    return server


def check_a_run(folder, reference):
    from toy import Project

    from bert_flax import files
    from bert_flax.files import Path
    from tasks.pipeline import lock

    lock.LEASE_SECONDS = 3.0
    project, reference = Project(folder), Project(reference)
    files.copy(Path(folder / "news.jsonl"), Path("gs://toy/text/2026/news.jsonl"))
    project.output = run = Path("gs://toy/my run")
    remote = ["--set", f"output={run}", "corpus.sources.0.path=gs://toy/text/**/*.jsonl"]

    assert "no file" in project.refuse("run", *remote, "corpus.sources.0.path=gs://toy/absent")
    assert "gs://absent" in project.refuse("run", *remote, "output=gs://absent/run")
    project.succeed("run", "--until-step", 7, *remote)
    assert project.states(*remote)["bert"] == "partial"

    with lock.locked(run):
        assert "Another bert-flax" in project.refuse("run", *remote)
    files.write(run / ".lock", "a run that was killed")
    files.write(run / "bert/checkpoints/9/params/_METADATA", "a save that was killed")
    assert "resuming from step 7" in project.succeed("run", *remote).err
    assert project.weights() == reference.weights() and project.losses() == reference.losses()
    assert project.checkpoints() == [12, 18, 20] and files.files_under(run / "bert/tensorboard")
    assert len(json.loads((run / "results.json").read_text())["runs"]) == 1

    assert "9 of 9 stages were done already" in project.succeed("run", *remote).err
    project.succeed("run", "vocab", "--force", *remote, "vocab.size=300")
    assert (run / "old/vocab-1/tokenizer.json").exists() and not (run / ".lock").exists()


def check_files():
    from bert_flax import files
    from bert_flax.files import Path

    folder, bucket = Path("gs://toy/made by hand"), fsspec.filesystem("gs")
    texts = [folder / f"{name}.txt" for name in (*"abcdefghi", "sub/j")]
    for path in (*texts, folder / ".git/config", folder / "sub/.DS_Store"):
        files.write(path, "good")
    for name in ("made by hand/", "made by hand/sub/", "made by hand/empty/"):
        bucket.pipe_file(f"toy/{name}", b"")
    assert "toy/made by hand/sub/" in bucket.find("toy")
    assert files.matching(folder) == files.matching(folder / "**") == texts

    expected = list(map(files.stamp, texts))
    REQUESTS.clear()
    assert files.stamps(texts) == expected and len(REQUESTS) <= 3, REQUESTS

    async def cut(*arguments, **options):
        raise ConnectionError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr("gcsfs.core.upload_chunk", cut)
        files.write(texts[0], "large enough to go in chunks " * 300_000)
    assert texts[0].read_text() == "good"


def check_an_outage(folder, reference):
    """The bucket goes away during the save of step 3, and is back only after the phase."""
    import gcsfs.retry
    from toy import Project

    from bert_flax import files
    from bert_flax.engine.saving import Saver
    from bert_flax.files import Path
    from bert_flax.pretraining.train import _PhaseTrainer

    project, reference = Project(folder), Project(reference)
    project.output = Path("gs://toy/outage")
    remote = ["--set", f"output={project.output}", "bert.checkpoint.every_steps=3"]
    save, wait = _PhaseTrainer.save, Saver.wait_until_reachable

    def saving(trainer):
        if trainer.done == 3:
            AWAY.set()
        save(trainer)

    def waiting(saver):
        threading.Timer(2, AWAY.clear).start()
        wait(saver)

    async def soon(seconds, sleep=asyncio.sleep):
        await sleep(seconds / 200)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=soon))
        patch.setattr("bert_flax.engine.saving.SECONDS_BETWEEN_TRIES", 0.5)
        patch.setattr(_PhaseTrainer, "save", saving)
        patch.setattr(Saver, "wait_until_reachable", waiting)
        said = project.succeed("run", "export", *remote).err
        assert "was not saved" in said and "Training goes on, unsaved" in said, said
        assert project.weights() == reference.weights() and project.losses() == reference.losses()
        assert project.checkpoints() == [18, 20]

        AWAY.set()
        failed = project.call("run", "export", *remote)
        AWAY.clear()
    assert failed.status == 1 and "The bucket did not answer" in failed.err, failed
    before = files.files_under(project.output)
    assert "was exported" in project.succeed("check", *remote, "bert.phases.1.steps=3").out
    assert files.files_under(project.output) == before and not (project.output / ".check").exists()


if __name__ == "__main__":
    emulator = start_emulator()
    try:
        check_files()
        check_a_run(*map(pathlib.Path, sys.argv[1:]))
        check_an_outage(*map(pathlib.Path, sys.argv[1:]))
    finally:
        emulator.stop()
    print("checked")
