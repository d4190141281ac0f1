"""Real services under load, on the system's runtimes. ./dev bench runtimes takes more samples of the same."""

import pytest

from support.service_judges import judge_shares, judge_wholeness
from support.services import SERVICES

pytestmark = [pytest.mark.extended, pytest.mark.parametrize("name", SERVICES)]


def test_a_service_has_whole_stacks_in_its_language(name, tmp_path):
    """Unknown frames come in bursts, as when a hot method is compiled anew, so a few seconds cannot fail it."""
    wholeness = judge_wholeness(name, tmp_path,
                                lambda so_far: so_far.n_samples >= (300 if so_far.percent >= 95 else 3000))
    print(wholeness)
    assert wholeness.percent >= 95


@pytest.mark.alone
def test_the_hottest_functions_have_the_shares_that_the_runtimes_own_profiler_gives(name, tmp_path):
    """Two samplers differ by chance, with a deviation of up to 1.3 points at 3,000 samples and 0.4 at 30,000. So
    they go on for as long as they disagree."""
    def is_enough(so_far):
        return so_far.n_samples >= (3000 if so_far.worst_points <= 3 else 30_000)

    comparison = judge_shares(name, tmp_path, is_enough)
    print(comparison)
    assert comparison.worst_points <= 3
