"""One small actor beside the driver, through which a command's running jobs talk to it.

It holds their progress, their placement groups and the hub token, all in memory. The token must not
travel in a runtime environment, which shows in process lists and logs.
"""

import os
import uuid
from dataclasses import dataclass
from typing import Any

from codeprint.errors import RunError
from codeprint.execution import runtime
from codeprint.training.history import History, LocalBoard


class _Actor(LocalBoard):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self.values[name] = value

    def get(self, name: str) -> Any:
        return self.values.get(name)


@dataclass(frozen=True)
class Coordinator:
    """A `Board` that works from any node. It holds only the actor's name, so Tune can pickle it."""

    name: str

    @classmethod
    def start(cls) -> tuple["Coordinator", object]:
        """Also gives the actor's handle. The actor lives for as long as that does."""
        runtime.start()
        import ray
        from huggingface_hub import get_token

        name = f"codeprint-{uuid.uuid4().hex}"
        actor: Any = ray.remote(num_cpus=0, label_selector=runtime.this_node())(_Actor)
        handle = actor.options(name=name).remote()
        handle.put.remote("hub token", get_token())
        return cls(name), handle

    def publish(self, key: str, history: History) -> None:
        self._call("publish", key, history)

    def scores_at(self, rung: str) -> dict[str, float]:
        return self._call("scores_at", rung)

    def take_updates(self) -> dict[str, History]:
        return self._call("take_updates")

    def note_placement_group(self, key: str, group: Any) -> None:
        self._call("put", key, group)

    def placement_group(self, key: str) -> Any:
        """That of the job's latest workers, or None if it has had none."""
        return self._call("get", key)

    def use_hub_token(self) -> None:
        """Give this worker the driver's access to gated models."""
        if token := self._call("get", "hub token"):
            os.environ["HF_TOKEN"] = token

    def _call(self, method: str, *arguments: object) -> Any:
        import ray

        try:
            return ray.get(getattr(ray.get_actor(self.name), method).remote(*arguments))
        except (ray.exceptions.RayError, ValueError) as error:  # The latter: no such actor.
            raise RunError(
                "The Ray process that follows this command's runs has died, most often for lack "
                "of memory. Run the command again to resume."
            ) from error
