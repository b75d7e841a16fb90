import kit


def test_a_plan_gives_the_same_steps_from_any_starting_point(tmp_path, backbones):
    settings = kit.member(backbones["bert"], train__batch=7, train__epochs=3)
    plan = kit.plan_of(kit.bare_job(tmp_path, settings, kit.rows(50), kit.rows(5)))

    def steps(first):
        return [[list(w) for w in step.windows] for step in kit.bare_feed(plan, first)]

    whole = steps(0)
    assert [len(step) for step in whole] == ([7] * 7 + [1]) * 3
    assert {tuple(w) for s in whole[:8] for w in s} != {tuple(w) for s in whole[8:16] for w in s}
    for first in (3, 8, 23, 24):
        assert steps(first) == whole[first:]
