import pytest

from codeprint.errors import UserError
from codeprint.recipes.overrides import parse_overrides
from codeprint.recipes.recipe import SHIPPED, load_recipe
from codeprint.search.selection import spaces_for


def load(name, *arguments):
    return load_recipe(name, parse_overrides(arguments))


@pytest.mark.parametrize("name", [file.stem for file in SHIPPED.glob("*.yaml")])
def test_a_resolved_recipe_is_itself_a_recipe(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(load(name).dump())
    assert load(str(tmp_path / "copy.yaml")) == load(name)


def test_an_override_reaches_every_member_unless_it_names_one():
    recipe = load("ici-b", "members.unixcoder.train.lr=1e-5", "train.lr=3e-4", "search.trials=40")
    assert [m.train.lr for m in recipe.members.values()] == [3e-4, 1e-5, 3e-4]
    assert recipe.search.trials == 40


def test_members_can_be_chosen():
    assert list(load("ici-b", "members=unixcoder,codebert").members) == ["codebert", "unixcoder"]
    assert list(load("ici-b", "members=[codebert]").members) == ["codebert"]
    assert list(load("small", "light=null").members) == ["encoder"]


def test_light_is_the_short_form_of_members_with_a_kind(tmp_path):
    (tmp_path / "long.yaml").write_text(
        "name: r\nmembers: {ngrams: {kind: ngrams}, habits: {kind: habits}}"
    )
    (tmp_path / "short.yaml").write_text("name: r\nlight: [ngrams, habits]")
    assert load(str(tmp_path / "long.yaml")) == load(str(tmp_path / "short.yaml"))


def test_a_setting_reaches_the_members_that_have_it():
    recipe = load("small", "members.firm.kind=ngrams", "penalty=2", "members.firm.penalty=9")
    penalties = {name: getattr(one, "penalty", None) for name, one in recipe.members.items()}
    assert penalties == {"encoder": None, "ngrams": 2, "style": 2, "habits": None, "firm": 9}


def test_light_replaces_the_light_members_of_a_printed_recipe_too(tmp_path):
    (tmp_path / "full.yaml").write_text(load("small", "members.style.penalty=2").dump())
    assert list(load(str(tmp_path / "full.yaml"), "light=null").members) == ["encoder"]
    kept = load(str(tmp_path / "full.yaml"), "light=style").members
    assert (list(kept), kept["style"].penalty) == (["encoder", "style"], 2)


def test_a_recipe_needs_no_encoder(tmp_path):
    recipe = load("small", "members=habits,ngrams", "ensemble.human=0")
    assert (list(recipe.members), spaces_for(recipe)) == (["ngrams", "habits"], {})
    assert recipe.ensemble.human == "0"
    (tmp_path / "copy.yaml").write_text(recipe.dump())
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
        ("search.members=stile", "member 'stile'"),
        ("members.style.kind=stile", "Did you mean 'style'"),
        ("members.habits.penalty=1", "Unknown setting 'members.habits.penalty'"),
        ("members.ngrams.penalty=0", "members.ngrams.penalty=0: .*greater than 0"),
        ("members.more.kind=transformer members.more.windows.size=1", "members.more.windows.size"),
        ("ensemble.false_accusations=5", "less than 1"),
        ("loss.smoothing=1.5", "less than 1"),
        ("train.lr=.nan", "train.lr"),
        ("train.epochs=many", "integer"),
        ("train.epochs=yes", "train.epochs=yes.*integer"),
        ("loss.focal=on", "loss.focal=on.*number"),
        ("train.batch=1:30", "integer"),
        ("encoder.pooling=max", "'first', 'mean', 'last' or 'builtin'"),
        ("epochs", "key=value"),
    ],
)
def test_a_bad_override_is_refused_with_the_cause(argument, message):
    with pytest.raises(UserError, match=message):
        load("small", *argument.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: 0.1}\ntrain: {epochs: 2}", "line 3 gives 'train' a second time"),
        ("members: {a: {}, a: {train: {lr: 1}}}", "gives 'a' a second time"),
        ("train: {lr: 0.1}\ntrain.lr: 0.2", "gives train.lr twice"),
        ("train: {epochs: yes}", "integer"),
    ],
)
def test_an_ambiguous_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text("encoder: {backbone: x}\n" + text)
    with pytest.raises(UserError, match=message):
        load(str(tmp_path / "r.yaml"))


def test_python_cannot_pass_a_flag_for_a_number():
    with pytest.raises(UserError, match="integer"):
        load_recipe("small", {"train.epochs": True})


def test_text_stays_as_typed_and_numbers_mean_what_they_say(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "encoder: {backbone: x, strip_comments: yes}\n"
        "data: {group_column: on, held_out: [NO, 1.10, 007, 2024-01-01]}\n"
        "members: {NO: &same {train: {batch: 010, lr: 1e-3, clip: .inf}}, 2: {<<: *same}}"
    )
    recipe = load(str(tmp_path / "r.yaml"), "ensemble.human=no", "report.slices=1.0")
    assert recipe.data.held_out == ("NO", "1.10", "007", "2024-01-01")
    assert (recipe.data.group_column, recipe.ensemble.human, recipe.report.slices) == (
        "on",
        "no",
        ("1.0",),
    )
    assert list(recipe.members) == ["NO", "2"]
    train = recipe.members["2"].train
    assert (train.batch, train.lr, train.clip) == (10, 0.001, float("inf"))
    assert recipe.members["NO"].encoder.strip_comments is True
    (tmp_path / "r.yaml").write_text(recipe.dump())
    assert load(str(tmp_path / "r.yaml")) == recipe


def test_a_recipe_file_is_checked_too(tmp_path):
    (tmp_path / "r.yaml").write_text("encoder: {backbone: x}\ntrain: {epoch: 2}")
    with pytest.raises(UserError, match=r"Did you mean 'train\.epochs'"):
        load(str(tmp_path / "r.yaml"))
    with pytest.raises(UserError, match="Did you mean 'ici-b'"):
        load("ici")
