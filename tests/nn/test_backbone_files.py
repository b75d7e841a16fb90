"""A file that is damaged or missing is named, in a backbone's folder and in a saved member."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import kit
from codeprint.config import Encoder, Resources
from codeprint.errors import UserError
from codeprint.members.kinds import open_member
from codeprint.nn.backbones import load_encoder
from codeprint.storage import Location

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
DAMAGES = {
    "cut short": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "Git LFS pointer": lambda file: file.write_text(POINTER),
    "missing": lambda file: file.unlink(),
}
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, backbones):
    settings = kit.member(backbones["bert"], train__epochs=1)
    job = kit.bare_job(tmp_path_factory.mktemp("job"), settings, kit.rows(32), kit.rows(8))
    kit.fit(job)
    return job.folder.path


def load(folder):
    saved = open_member(Location.of(folder))
    return saved.settings.load(saved, Resources(), gpu=False)


@pytest.mark.parametrize("cause", DAMAGES)
@pytest.mark.parametrize("name", FILES)
def test_in_a_backbone_before_any_training(tmp_path, backbones, name, cause):
    folder = shutil.copytree(backbones["roberta"], tmp_path / "backbone")
    kit.member(str(folder)).tokenisation()
    DAMAGES[cause](folder / name)
    with pytest.raises(UserError, match=f"{name}.* {cause}"):
        kit.member(str(folder)).tokenisation()


@pytest.mark.parametrize("cause", DAMAGES)
@pytest.mark.parametrize("name", [*FILES, "head.safetensors"])
def test_in_a_saved_member(tmp_path, trained, name, cause):
    folder = shutil.copytree(trained, tmp_path / "member")
    DAMAGES[cause](folder / name)
    with pytest.raises(UserError, match=f"member/{name}: .*{cause}"):
        load(folder)


def test_on_s3_the_file_is_named_and_not_its_local_copy(trained, bucket):
    folder = bucket / "damaged-member"
    Location.of(trained).copy_to(folder)
    (folder / "model.safetensors").write_text(POINTER)
    with pytest.raises(UserError, match=r"s3://.*damaged-member.*model.safetensors: .*LFS"):
        load(folder)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("cause", ["cut short", "Git LFS pointer"])
def test_in_bin_weights_but_only_if_they_are_used(tmp_path, backbones, cause, zipped):
    folder = shutil.copytree(backbones["roberta"], tmp_path / "backbone")
    safe, file = folder / "model.safetensors", folder / "pytorch_model.bin"
    torch.save(load_file(safe), file, _use_new_zipfile_serialization=zipped)
    aside = safe.rename(tmp_path / "aside")
    assert load_encoder(Encoder(str(folder)))
    DAMAGES[cause](file)
    with pytest.raises(UserError, match=f"pytorch_model.bin: .*{cause}"):
        load_encoder(Encoder(str(folder)))
    aside.rename(safe)
    assert load_encoder(Encoder(str(folder)))


@pytest.mark.parametrize("cause", DAMAGES)
def test_in_one_shard_of_the_weights(tmp_path, backbones, cause):
    model = transformers.AutoModel.from_pretrained(backbones["bert"])
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    assert load_encoder(Encoder(str(tmp_path)))
    [shard] = tmp_path.glob("model-00002-*")
    DAMAGES[cause](shard)
    with pytest.raises(UserError, match=f"{shard.name}: .*{cause}"):
        load_encoder(Encoder(str(tmp_path)))
