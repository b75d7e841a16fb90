"""`cluster.yaml`, as far as it can be checked without a cloud."""

import copy
import re
import shutil
import subprocess
import zipfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cluster_kit import REPOSITORY
from codeprint.config import Resources
from codeprint.execution.layout import MIN_ROWS_PER_GPU, Node, lay_out, nodes_allowed
from codeprint.recipes.recipe import load_recipe


@pytest.fixture(scope="module")
def launched(bucket, tmp_path_factory):
    """The file as `ray up` completes it, asking moto where it would ask AWS."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((REPOSITORY / "cluster.yaml").read_text()))
    validate_config(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        config["provider"]["region"] = "us-east-1"
        config = AWSNodeProvider.fillout_available_node_types_resources(config)
        return AWSNodeProvider.bootstrap_config(copy.deepcopy(config))


def test_only_ssh_is_open_and_every_node_has_a_role_from_the_template(launched, bucket):
    template = (REPOSITORY / "scripts/aws.yaml").read_text()
    for kind in launched["available_node_types"].values():
        node = kind["node_config"]
        assert f"InstanceProfileName: {node['IamInstanceProfile']['Name']}," in template
        found = bucket.service("ec2").describe_security_groups(GroupIds=node["SecurityGroupIds"])
        rules = [rule for group in found["SecurityGroups"] for rule in group["IpPermissions"]]
        assert [(r["FromPort"], r["ToPort"]) for r in rules if r["IpRanges"]] == [(22, 22)]
        assert kind["min_workers"] == 0
    assert launched["auth_mode"] == "token"


def test_every_command_parses_and_none_is_rays_default(launched):
    commands = [line for key, lines in launched.items() if "commands" in key for line in lines]
    for command in commands:
        subprocess.run(["bash", "-n", "-c", f"({command})"], check=True)
    assert not re.search(r"0\.0\.0\.0|ray-wheels", "".join(commands))


def test_the_base_recipe_can_fill_the_clusters_eight_gpus(launched):
    nodes = nodes_allowed(launched)
    assert nodes == [Node(8, 0), Node(48, 4), Node(48, 4)]
    members = load_recipe("base").members.values()
    batch = min(member.train.batch for member in members if hasattr(member, "train"))
    assert lay_out(nodes, Resources(), 1, batch).workers == 8


@given(
    st.lists(st.builds(Node, st.integers(1, 64), st.integers(0, 8)), min_size=1, max_size=4),
    st.integers(1, 12),
    st.integers(1, 512),
)
def test_a_layout_fits_its_nodes_and_starves_no_gpu(nodes, runs, batch):
    layout = lay_out(nodes, Resources(), runs, batch)
    assert layout.gpu == any(node.gpus for node in nodes)
    assert layout.workers == 1 or batch // layout.workers >= MIN_ROWS_PER_GPU
    seats = [int(node.cpus / layout.cpus + 1e-9) for node in nodes]
    if layout.gpu:
        seats = [min(seat, node.gpus) for seat, node in zip(seats, nodes, strict=True)]
    assert 1 <= layout.parallel * layout.workers <= sum(seats)


def test_a_working_directory_uploads_all_the_source_and_nothing_else(tmp_path):
    from ray._private.runtime_env.packaging import create_package

    root = tmp_path / "repository"
    for name in ("platform", "jobs", "search_spaces"):
        shutil.copytree(
            REPOSITORY / name, root / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    (root / "mine.yaml").touch()
    source = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}
    for name in (".gitignore", ".rayignore"):
        shutil.copy(REPOSITORY / name, root)
    for name in ("corpus/train.csv", "out/members/m/history.json", "runs/mlflow.db", ".env"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("not source")
    create_package(str(root), tmp_path / "upload.zip", include_gitignore=True)
    uploaded = zipfile.ZipFile(tmp_path / "upload.zip").namelist()
    assert {name for name in uploaded if not name.endswith("/")} == source
