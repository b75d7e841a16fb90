import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

import kit
from codeprint.config import Resources, Search
from codeprint.errors import UserError
from codeprint.members.interface import Batch
from codeprint.members.kinds import open_member
from codeprint.search.pruning import TrialConfig
from codeprint.training import checkpoint
from codeprint.training.loop import Trainer


@pytest.fixture
def job(tmp_path):
    settings = kit.member(kit.save_backbone(tmp_path / "backbone", "bert"))
    return kit.bare_job(tmp_path, settings, kit.rows(80), kit.rows(9))


def interrupt(job):
    """Train for one epoch of two. Returns the checkpoint's file."""

    def dying(plan, first):
        yield from islice(plan.steps(first), plan.epoch_steps)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kit.fit(job, dying)
    return Path(job.folder.path, checkpoint.FILE)


def test_a_checkpoint_of_a_later_format_is_refused_and_kept(job):
    file = interrupt(job)
    torch.save(torch.load(file) | {"format": checkpoint.FORMAT + 1}, file)
    with pytest.raises(UserError, match=r"checkpoint.pt was saved by a newer codeprint"):
        kit.fit(job)
    assert file.exists()


def test_a_damaged_checkpoint_is_named_with_the_cause(job):
    file = interrupt(job)
    whole = file.read_bytes()
    weight = torch.load(file)["best"]["head.weight"].numpy().tobytes()
    damaged = [(whole[:size], "cut short") for size in (0, 3, 100, 9000, 50_000, len(whole) - 30)]
    damaged += [(b"{}", "UnpicklingError"), (b"version https://git-lfs.github.com", "LFS")]
    damaged += [(whole.replace(weight, bytes(len(weight))), "wrong checksum")]
    for content, cause in damaged:
        file.write_bytes(content)
        with pytest.raises(UserError, match=f"checkpoint.pt: .*{cause}.*delete it"):
            Trainer(job, gpu=False)


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_the_warm_checkpoint_is_never_replaced(job, storage, request):
    warm = job.folder / "warm" if storage == "disk" else request.getfixturevalue("bucket") / "once"
    hooks = TrialConfig(Search(warm_share=0.4), (16,), False, (job.member.loss, warm))
    trials = [replace(job, folder=job.folder / name, hooks=hooks) for name in "abcd"]
    first, racing, late = (Trainer(trial, gpu=False) for trial in trials[:3])

    def contents(folder):
        if not folder.is_folder():
            return {folder.path: b"".join(folder.chunks())}
        return {path: data for one in folder.children() for path, data in contents(one).items()}

    first.fit(kit.bare_feed, lambda *_: None)
    written = contents(warm)
    late.fit(kit.bare_feed, lambda *_: None)
    assert contents(warm) == written
    with pytest.MonkeyPatch.context() as patch:  # It looked before the first had written.
        patch.setattr(checkpoint, "find_shared", lambda folder: None)
        racing.fit(kit.bare_feed, lambda *_: None)
    assert contents(warm).items() > written.items()
    assert Trainer(trials[3], gpu=False).history.step == 4


def test_a_run_whose_tokenizer_has_changed_resumes_and_is_scored_as_it_predicts(job, tmp_path):
    interrupt(job)
    file = tmp_path / "backbone/tokenizer.json"
    normaliser = {"type": "Replace", "pattern": {"String": "total"}, "content": "x"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": normaliser}))
    resumed = kit.bare_job(tmp_path, job.member, kit.rows(80), kit.rows(9))
    assert resumed.data.tokenisation.tokenizer != job.data.tokenisation.tokenizer
    starts = []
    kit.fit(resumed, lambda plan, first: starts.append(first) or plan.steps(first))
    assert starts == [5]
    saved = open_member(job.folder)
    scorer = saved.settings.load(saved, Resources(), gpu=False)
    predicted = scorer(Batch([row["code"] for row in kit.rows(9)]))
    np.testing.assert_allclose(saved.validation_logits(), predicted, atol=1e-5)
