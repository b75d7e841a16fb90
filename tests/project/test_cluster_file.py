"""`cluster.yaml`, as far as it can be checked without a cloud."""

import copy
import re
import shutil
import subprocess
import threading
import time
import zipfile
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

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


def test_the_hub_token_has_a_folder_to_be_copied_to(launched, tmp_path):
    docs = (REPOSITORY / "docs/cloud.md").read_text()
    [target] = re.findall(r"ray rsync-up cluster.yaml \S+ '~/(\S+)'", docs)
    for command in launched["head_setup_commands"]:
        if "uv" not in command:  # Those would download.
            subprocess.run(["bash", "-c", command], env={"HOME": str(tmp_path)}, check=True)
    assert (tmp_path / target).parent.is_dir()


class Account(NodeProvider):
    """An AWS account that refuses a whole request unless its quota has room for all of it."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self.quotas, self.lock = provider_config["quotas"], threading.Lock()
        self.nodes = {"head": {"ray-node-type": "head", "ray-user-node-type": "head"}}
        self.markets = []

    def non_terminated_nodes(self, tag_filters):
        return list(self.nodes)

    def node_tags(self, node_id):
        return self.nodes[node_id]

    def is_running(self, node_id):
        return True

    def create_node(self, node_config, tags, count):
        market = node_config.get("InstanceMarketOptions", {}).get("MarketType", "on demand")
        with self.lock:
            if self.markets.count(market) + count > self.quotas.get(market, 0):
                raise NodeLaunchException("VcpuLimitExceeded", f"No {market} quota", None)
            for _ in range(count):
                self.markets.append(market)
                self.nodes[f"i-{len(self.nodes)}"] = tags


def markets_after_asking_for_eight_gpus(text, launched, quotas, tmp_path):
    """Runs Ray's autoscaler on a cluster file. Gives the market of each node that it got."""
    from ray.autoscaler.v2.autoscaler import Autoscaler
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader
    from ray.core.generated import autoscaler_pb2 as messages

    config = yaml.safe_load(text) | {"file_mounts": {}, "cluster_synced_files": []}
    config["cluster_name"] = f"test{abs(hash(tmp_path))}"  # Ray keeps one provider for each name.
    config["provider"] = {
        "type": "external",
        "module": f"{__name__}.Account",
        "quotas": quotas,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    for name, node_type in config["available_node_types"].items():
        node_type["resources"] = launched["available_node_types"][name]["resources"]
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))

    reply = messages.GetClusterResourceStateReply()
    state = reply.cluster_resource_state
    head = {"node_id": b"head", "instance_id": "head", "ray_node_type_name": "head"}
    resources = {"CPU": 8, "node:__internal_head__": 1}
    state.node_states.add(**head, status=messages.RUNNING, total_resources=resources)
    workers = state.pending_gang_resource_requests.add()
    for _ in range(8):
        workers.requests.add(resources_bundle={"CPU": 12, "GPU": 1})
    gcs = SimpleNamespace(get_cluster_resource_state=reply.SerializeToString)
    reader = FileConfigReader(str(tmp_path / "cluster.yaml"), skip_content_hash=True)
    autoscaler = Autoscaler("session", reader, gcs)
    adapter = autoscaler._cloud_instance_provider
    # Ray reads this variable on import, which here has already happened.
    start = config["head_start_ray_commands"][-1]
    if batch := re.search(r"export AUTOSCALER_MAX_LAUNCH_BATCH=(\d+)", start):
        adapter._max_launch_batch_per_type = int(batch[1])
    for _ in range(20):
        assert autoscaler.update_autoscaling_state()
        time.sleep(0.01)  # Nodes are launched by other threads.
    return adapter.v1_provider.markets


@pytest.mark.parametrize("nodes", [2, 1])
def test_an_on_demand_quota_alone_gives_as_many_nodes_as_it_allows(launched, tmp_path, nodes):
    text = (REPOSITORY / "cluster.yaml").read_text()
    markets = markets_after_asking_for_eight_gpus(text, launched, {"on demand": nodes}, tmp_path)
    assert markets == ["on demand"] * nodes


def test_the_marked_line_chooses_spot(launched, tmp_path):
    text = (REPOSITORY / "cluster.yaml").read_text().replace("# InstanceMarket", "InstanceMarket")
    quotas = {"on demand": 2, "spot": 2}
    assert markets_after_asking_for_eight_gpus(text, launched, quotas, tmp_path) == ["spot"] * 2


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
