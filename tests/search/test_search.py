"""The search's logic, without Ray."""

import pytest
from optuna.trial import TrialState

import kit
from codeprint.config import Search
from codeprint.errors import UserError
from codeprint.recipes.recipe import load_recipe
from codeprint.search.pruning import TrialConfig, survives
from codeprint.search.selection import best_recipe, check_search, spaces_for
from codeprint.search.space import SHIPPED, load_space
from codeprint.search.study import next_params, study_of
from codeprint.search.summary import write_summary
from codeprint.search.trials import Trial, read_trials
from codeprint.storage import Location
from codeprint.training.history import History

SMALL = load_recipe("small")
MEMBER = SMALL.members["encoder"]


def space_of(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    return load_space(str(tmp_path / "space.yaml"), MEMBER)


def record(tmp_path, params, score=None, outcome="complete", stride=128):
    folder = Location.of(tmp_path / "search")
    trial = Trial.create(folder, len(read_trials(folder)), params)
    scored = (
        {"stride": stride, "stride_scores": {str(stride): score}, "score": score}
        if score is not None
        else {}
    )
    History(outcome=outcome, **scored).write(trial.folder)
    return read_trials(folder)


@pytest.mark.parametrize("name", [file.stem for file in SHIPPED.glob("*.yaml")])
def test_shipped_spaces_load_and_never_draw_the_stride(name):
    space = load_space(name, MEMBER)
    assert MEMBER.windows.stride in space.strides
    assert set(next_params(space, [], 0)) == set(space.describe()) - {"windows.stride"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss.smothing: {uniform: [0, 1]}", "Did you mean 'loss.smoothing'"),
        ("loss.smoothing: {unifrom: [0, 0.1]}", "Did you mean 'uniform'"),
        ("loss.smoothing: {uniform: [0, 2]}", "less than 1"),
        ("loss.smoothing: {uniform: [0.2, 0.1]}", "the lower first"),
        ("loss.smoothing: {log: [0, 0.1]}", "above 0"),
        ("loss.smoothing: [0, 0.1]", "must be like"),
        ("loss.formula: {choice: [row, other]}", "'row' or 'torch'"),
        ("train.lr: {integer: [1, 2]}", "not a whole number"),
        ("windows.stride: {integer: [64, 256]}", "takes a choice"),
        ("{}", "no setting"),
    ],
)
def test_a_bad_space_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        space_of(tmp_path, text)


def test_a_space_of_choices_is_tried_once_each(tmp_path):
    space = space_of(
        tmp_path, "loss.formula: {choice: [row, torch]}\ntrain.epochs: {integer: [1, 4]}"
    )
    trials = []
    while (params := next_params(space, trials, 0)) is not None:
        trials = record(tmp_path, params, 0.5)
    assert len({tuple(trial.params.values()) for trial in trials}) == len(trials) == 8


def test_optuna_learns_from_the_recorded_trials(tmp_path):
    space, trials = space_of(tmp_path, "loss.smoothing: {uniform: [0, 0.9]}"), []
    for _ in range(30):
        params = next_params(space, trials, 0)
        trials = record(tmp_path, params, 1 - abs(params["loss.smoothing"] - 0.7))
    assert (
        sum(abs(trial.params["loss.smoothing"] - 0.7) < 0.15 for trial in trials[15:]) >= 9
    )  # By chance, 5.


def test_the_study_holds_each_trial_once_with_its_state_and_best_stride(tmp_path):
    space = load_space("default", MEMBER)
    params = {"loss.smoothing": 0.1, "loss.weight_exponent": 0.5}
    record(tmp_path, params | {"loss.smoothing": 0.5}, 0.6, stride=64)  # Outside the space.
    record(tmp_path, params, outcome="pruned")
    study = study_of(space, record(tmp_path, params, outcome="failed"))
    assert [t.state for t in study.trials] == [
        TrialState.COMPLETE,
        TrialState.PRUNED,
        TrialState.FAIL,
    ]
    assert (study.best_value, study.best_params["windows.stride"]) == (0.6, 64)


def test_other_members_follow_only_in_the_settings_that_they_shared(tmp_path):
    trials = record(tmp_path, {"loss.smoothing": 0.15, "train.lr": 1e-4}, 0.9, stride=128)
    own = {"members.unixcoder.train.lr": 6e-4, "members.starencoder.train.lr": 6e-4}
    own |= {"members.starencoder.windows.stride": 64, "search.space": "default"}
    best = best_recipe(load_recipe("ici-b", own), {"codebert": trials})
    found = [(m.loss.smoothing, m.train.lr, m.windows.stride) for m in best.members.values()]
    assert found == [(0.15, 1e-4, 128), (0.15, 6e-4, 128), (0.15, 6e-4, 64)]
    assert best.search.space is None


def test_a_result_that_a_follower_could_not_take_is_refused_first(tmp_path, backbones):
    (tmp_path / "space.yaml").write_text("windows.size: {choice: [64, 1024]}")
    members = {"long": backbones["modernbert"], "short": backbones["bert"]}
    file = kit.recipe_file(tmp_path, members, search={"space": str(tmp_path / "space.yaml")})
    alone, both = load_recipe(file, {"members": "long"}), load_recipe(file)
    check_search(alone, spaces_for(alone))
    with pytest.raises(UserError, match="longer than the 128 positions"):
        check_search(both, spaces_for(both))


def test_a_space_goes_to_the_first_member_that_has_its_settings(tmp_path):
    (tmp_path / "space.yaml").write_text("penalty: {log: [0.1, 10]}")
    assert list(spaces_for(SMALL)) == ["encoder"]
    own = load_recipe("small", {"search.space": str(tmp_path / "space.yaml")})
    assert list(spaces_for(own)) == ["ngrams"]
    with pytest.raises(UserError, match=r"kind style has no setting loss\.smoothing"):
        spaces_for(load_recipe("small", {"search.members": "style"}))


def test_the_first_rung_of_a_long_run_lies_in_its_first_epoch():
    assert TrialConfig(Search()).rungs(156_250) == {52_083: "1/3", 17_361: "1/9", 5_787: "1/27"}
    assert TrialConfig(Search()).rungs(400) == {133: "1/3"}
    assert TrialConfig(Search(reduction=1)).rungs(400) == {}


def test_the_top_third_survives():
    rivals = [0.1, 0.2, 0.3, 0.4, 0.5]
    assert [survives(s, rivals, 3) for s in (0.6, 0.45, 0.4, 0.35)] == [True, True, True, False]
    assert survives(0, [], 3)


def test_the_cheaper_of_alike_strides_wins():
    assert (
        TrialConfig(Search(stride_tolerance=0.002)).choose_stride(
            {64: 0.901, 128: 0.900, 256: 0.89}
        )
        == 128
    )
    assert (
        TrialConfig(Search(stride_tolerance=0.002)).choose_stride({64: 0.91, 128: 0.900, 256: 0.89})
        == 64
    )


@pytest.mark.parametrize(("count", "plots"), [(1, 1), (2, 2), (3, 3), (7, 3)])
def test_a_summary_has_the_plots_that_its_trials_allow(tmp_path, count, plots):
    space = load_space("wide", MEMBER)
    own = next_params(space, [], 1) | {"train.lr": 0.5, "sampling.majority_share": None}
    trials = record(tmp_path, own, 0.5)
    trials = record(tmp_path, next_params(space, trials, 0), outcome="pruned")
    for number in range(1, count):
        trials = record(tmp_path, next_params(space, trials, 0), 0.5 + number / 100, stride=64)
    board, *images = write_summary(Location.of(tmp_path), space, trials)
    assert board.read_text().splitlines()[-1].startswith("1,pruned")
    assert [image.name for image in images] == ["history.png", "importance.png", "contour.png"][
        :plots
    ]
    assert all(image.open().read(4) == b"\x89PNG" for image in images)
