import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.errors import ConflictError, InvalidRequestError
from headrace.repository.rollouts import plan as plans
from headrace.repository.rollouts.plan import Offer, Plan, followed, started
from headrace.repository.rollouts.settings import RolloutSettings, Wish

TABLE = RolloutSettings(percent=25)


def folder(*versions, table=TABLE):
    """With the default version_policy."""
    return Offer(versions, versions[-1:], table)


def pair(plan):
    return plan.stable, plan.candidate


def canary():
    return followed(Plan(), folder(1, 2), None)


def test_a_model_with_no_rollout_is_left_to_its_version_policy():
    assert followed(Plan(), folder(1, 2, table=None), 1) == Plan()
    assert Plan().to_load([2]) == {2}


def test_a_new_version_becomes_the_candidate_and_keeps_the_old_one_loaded():
    alone = followed(Plan(), folder(1), None)
    plan = followed(alone, folder(1, 2), 1)
    assert (pair(alone), pair(plan), plan.percent) == ((1, None), (1, 2), 25)
    assert plan.to_load([2]) == {1, 2}
    assert pair(followed(plan, folder(1, 2, 3), 1)) == (1, 3)


def test_adding_the_table_takes_no_traffic_from_the_version_that_serves():
    assert pair(followed(Plan(), folder(1, 2), 2)) == (2, None)
    named = RolloutSettings(candidate=2)
    assert pair(followed(Plan(), folder(1, 2, table=named), 2)) == (1, 2)


def test_a_command_stands_until_the_table_changes_its_share():
    plan = plans.adjusted(canary(), Wish(percent=60))
    assert followed(plan, folder(1, 2), 1) == plan
    assert (
        followed(plan, folder(1, 2, table=RolloutSettings(percent=25, tolerance=1)), 1).percent
        == 60
    )
    assert followed(plan, folder(1, 2, table=RolloutSettings(percent=5)), 1).percent == 5


def test_losing_the_table_does_not_promote_the_candidate():
    assert pair(followed(canary(), folder(1, 2, table=None), 1)) == (1, 2)


def test_a_promotion_stands_though_the_table_names_the_old_pair():
    offer = folder(1, 2, table=RolloutSettings(stable=1, candidate=2))
    plan = plans.promoted(followed(Plan(), offer, None))
    assert followed(plan, offer, 2) == plan
    assert plan.to_load([2]) == {2}


def test_a_full_shadow_does_not_become_a_full_canary():
    shadow = plans.adjusted(canary(), Wish("shadow", 100))
    assert plans.adjusted(shadow, Wish("canary")).percent == 10


def test_after_a_rollback_with_no_table_the_next_version_takes_over_as_in_triton():
    plan = plans.stepped_back(Plan(), folder(1, 2, table=None), 2, "")
    assert followed(plan, folder(1, 2, table=None), None).to_load([2]) == {1}
    later = followed(plan, folder(1, 2, 3, table=None), 1)
    assert later.to_load([3]) == {3}
    assert followed(later, folder(1, 2, table=None), 3).to_load([2]) == {1}


def test_a_rollback_after_a_promotion_goes_to_the_version_that_served_before():
    plan = plans.promoted(followed(canary(), folder(1, 2, 3), 1))
    assert plans.stepped_back(plan, folder(1, 2, 3), 3, "").stable == 1
    with pytest.raises(ConflictError, match="no version to go back to"):
        plans.stepped_back(Plan(), folder(1), 1, "")


def test_a_version_that_was_rolled_back_is_tried_again_only_by_name():
    plan = plans.rolled_back(canary(), 2, "bad")
    with pytest.raises(ConflictError, match="name it"):
        started(plan, folder(1, 2), 1, Wish())
    with pytest.raises(InvalidRequestError, match=r"no version 7\. It has 1, 2"):
        started(plan, folder(1, 2), 1, Wish(candidate=7))
    again = started(plan, folder(1, 2), 1, Wish(candidate=2))
    assert (pair(again), again.rolled_back) == ((1, 2), {})


_VERSIONS = st.sets(st.integers(1, 4), min_size=1).map(sorted)
_NAMED = st.none() | st.integers(1, 4)
_TABLES = st.none() | st.builds(
    RolloutSettings, percent=st.just(5.0), tolerance=st.just(0.0), stable=_NAMED, candidate=_NAMED
)


@given(st.lists(st.tuples(_VERSIONS, _TABLES, st.booleans()), max_size=8))
def test_no_change_of_files_or_restart_brings_back_a_version_that_was_rolled_back(changes):
    plan = plans.rolled_back(canary(), 2, "bad")
    for versions, table, restarts in changes:
        offer = folder(*versions, table=table)
        saved = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
        plan = followed(saved, offer, None if restarts else plan.stable)
        loaded = plan.to_load(offer.chosen)
        assert 2 not in loaded
        assert loaded <= set(versions)
        assert loaded or versions == [2]
        assert plan.candidate is None or plan.stable not in (None, plan.candidate)
        assert followed(plan, offer, plan.stable) == plan
