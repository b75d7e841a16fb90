import pytest

from codeprint.config import Resources
from codeprint.errors import UserError
from codeprint.layout import Layout, Node, lay_out
from codeprint.recipe import SHIPPED, dump_recipe, load_recipe, parse_overrides


def load(name, *arguments):
    return load_recipe(name, parse_overrides(arguments))


@pytest.mark.parametrize("name", [file.stem for file in SHIPPED.glob("*.yaml")])
def test_a_resolved_recipe_is_itself_a_recipe(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(dump_recipe(load(name)))
    assert load(str(tmp_path / "copy.yaml")) == load(name)


def test_an_override_reaches_every_member_unless_it_names_one():
    recipe = load("ici-b", "members.unixcoder.train.lr=1e-5", "train.lr=3e-4", "search.trials=40")
    assert [m.train.lr for m in recipe.members.values()] == [3e-4, 1e-5, 3e-4]
    assert recipe.search.trials == 40


def test_members_can_be_chosen():
    assert list(load("ici-b", "members=unixcoder,codebert").members) == ["codebert", "unixcoder"]
    assert list(load("ici-b", "members=[codebert]").members) == ["codebert"]
    assert load("small", "light=null").everyone == ["encoder"]


def test_a_recipe_needs_no_encoder(tmp_path):
    recipe = load("small", "members=habits,ngrams", "ensemble.human=0")
    assert (recipe.everyone, recipe.search.space) == (["ngrams", "habits"], None)
    assert recipe.ensemble.human == "0"
    (tmp_path / "copy.yaml").write_text(dump_recipe(recipe))
    assert load(str(tmp_path / "copy.yaml")) == recipe


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("loss.smothing=0.1", "Did you mean 'loss.smoothing'"),
        ("stride=64", "Did you mean 'windows.stride'"),
        ("members.encodr.train.lr=1", "Did you mean 'members.encoder.train.lr'"),
        ("members=ngram", "Did you mean 'ngrams'"),
        ("light=habbits", "Did you mean 'habits'"),
        ("light=style,style", "Two members are named 'style'"),
        ("search.members=style", "member 'style'"),
        ("ensemble.false_accusations=5", "less than 1"),
        ("loss.smoothing=1.5", "less than 1"),
        ("train.lr=.nan", "train.lr"),
        ("train.epochs=many", "integer"),
        ("encoder.pooling=max", "'first', 'mean', 'last' or 'builtin'"),
        ("epochs", "key=value"),
    ],
)
def test_a_bad_override_is_refused_with_the_cause(argument, message):
    with pytest.raises(UserError, match=message):
        load("small", argument)


def test_a_recipe_file_is_checked_too(tmp_path):
    (tmp_path / "r.yaml").write_text("encoder: {backbone: x}\ntrain: {epoch: 2}")
    with pytest.raises(UserError, match=r"Did you mean 'train\.epochs'"):
        load(str(tmp_path / "r.yaml"))
    with pytest.raises(UserError, match="Did you mean 'ici-b'"):
        load("ici")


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
