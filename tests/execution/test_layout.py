import pytest

from codeprint.config import Resources
from codeprint.errors import UserError
from codeprint.execution.layout import Layout, Node, lay_out


@pytest.mark.parametrize(
    ("nodes", "resources", "runs", "batch", "expected"),
    [
        ([Node(2)], Resources(), 12, 0, Layout(2, 1, False, 1)),
        ([Node(2)], Resources(), 3, 16, Layout(3, 1, False, 0.66)),
        ([Node(2)], Resources(workers=2), 12, 0, Layout(1, 2, False, 1)),
        ([Node(8), Node(8)], Resources(), 1, 16, Layout(1, 1, False, 8)),
        ([Node(8), Node(8)], Resources(workers=3), 1, 16, Layout(1, 3, False, 4)),
        ([Node(8), Node(4, 1), Node(4, 1)], Resources(), 12, 0, Layout(2, 1, True, 4)),
        ([Node(32, 8)], Resources(), 12, 0, Layout(8, 1, True, 4)),
        ([Node(32, 8)], Resources(workers=4), 12, 0, Layout(2, 4, True, 4)),
        ([Node(32, 8)], Resources(), 1, 32, Layout(1, 2, True, 4)),
        ([Node(32, 8)], Resources(), 1, 256, Layout(1, 8, True, 4)),
        ([Node(32, 8)], Resources(gpus=0), 1, 256, Layout(1, 1, False, 32)),
    ],
)
def test_resources_are_shared_out(nodes, resources, runs, batch, expected):
    assert lay_out(nodes, resources, runs, batch) == expected


def test_more_workers_than_gpus_are_refused():
    with pytest.raises(UserError, match="needs 4 GPUs"):
        lay_out([Node(8, 2)], Resources(workers=4), 1)
