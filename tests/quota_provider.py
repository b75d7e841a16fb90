"""The node provider of `cluster_kit`. The autoscaler imports it, so it imports nothing of ours."""

from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException


class QuotaProvider(FakeMultiNodeProvider):
    """Notes each request in the file `launches`. Like AWS, it refuses nodes beyond `quota`."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        folder = Path(self.provider_config["folder"])
        with (folder / "launches").open("a") as file:
            print(count, file=file)
        for _ in range(count):
            with self.lock:
                workers = len(self.non_terminated_nodes({})) - 1
                if workers >= int((folder / "quota").read_text()):
                    raise NodeLaunchException("VcpuLimitExceeded", "Your limit is too low.", None)
                super().create_node_with_resources_and_labels(
                    node_config, tags, 1, resources, labels
                )
