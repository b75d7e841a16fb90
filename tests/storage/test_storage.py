"""Locations, locks and checkpoints, on a disk and on a real S3 server on loopback."""

import pickle
import resource
import threading
from types import SimpleNamespace

import pytest
import torch

from cluster_kit import AWS
from codeprint.arrays import read_arrays
from codeprint.errors import RunError, UserError
from codeprint.storage import Location, lock
from codeprint.training import checkpoint
from codeprint.training.history import History


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    return request.getfixturevalue("bucket") / tmp_path.name


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    file = folder / "deep/file.json"
    file.write_json([1])
    with pytest.raises(KeyboardInterrupt), file.create() as stream:
        stream.write(b"[2" * 6_000_000)  # More than a part of an upload.
        raise KeyboardInterrupt
    assert (file.read_json(), file.parent.children()) == ([1], [file])


def test_folders_are_copied_listed_and_removed(folder):
    for name in ("a/x", "a/b/y z"):
        (folder / name).write_text(name)
    (folder / "a").copy_to(folder / "c")
    (folder / "a").remove()
    assert [child.name for child in folder.children()] == ["c"]
    with (folder / "c").on_disk() as path:
        assert (path / "b/y z").read_text() == "a/b/y z"
    assert Location.of(str(folder / "c/x")).read_text() == "a/x"  # What is printed can be opened.


def test_json_is_read_whole_while_it_is_being_replaced(folder):
    file = folder / "history.json"
    file.write_json([])
    writer = threading.Thread(target=lambda: [file.write_json([0] * n) for n in range(1, 40)])
    writer.start()
    sizes = []
    while writer.is_alive():
        sizes.append(len(file.read_json()))
    assert sizes == sorted(sizes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": ', "cut short or damaged"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        (None, "missing"),
    ],
)
@pytest.mark.parametrize("read", [Location.read_json, read_arrays])
def test_a_damaged_file_is_named_with_the_cause(folder, read, text, cause):
    file = folder / "stored"
    if text:
        file.write_text(text)
    with pytest.raises(UserError, match=f"Can't read .*stored.*{cause}"):
        read(file)


def test_no_secret_travels_with_a_location(bucket):
    secret = AWS["AWS_SECRET_ACCESS_KEY"]
    assert secret.encode() not in pickle.dumps(bucket / "a")
    with pytest.raises(UserError, match="must not hold a password") as refusal:
        Location.of(bucket.uri("a").replace("://", f"://testing:{secret}@"))
    assert secret not in str(refusal.value)


def test_one_command_holds_a_folder_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    with (
        lock.locked(folder),
        pytest.raises(UserError, match="Another command"),
        lock.locked(folder),
    ):
        pass
    with lock.locked(folder):
        pass


def test_a_users_own_lock_file_is_left_alone(folder, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
    (folder / "uv.lock").write_text("mine")
    with lock.locked(folder):
        assert (folder / "uv.lock").read_text() == "mine"


def test_a_full_disk_is_an_error_and_leaves_the_last_checkpoint(folder):
    def save(step, size):
        learner = SimpleNamespace(state_dict=lambda: {"weights": torch.zeros(size)})
        checkpoint.save(folder, learner, History(step=step), {})

    save(5, 10)
    (large := folder.parent / f"{folder.name}.large").write_text("x" * (5 << 20))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Can't write .*checkpoint.pt.*File too large"):
            save(10, 2 << 20)
        with pytest.raises(OSError, match="File too large"):
            large.copy_to(folder / "copy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    history, _ = checkpoint.restore(folder, SimpleNamespace(load_state_dict=lambda state: None))
    assert (history.step, folder.children()) == (5, [folder / checkpoint.FILE])
