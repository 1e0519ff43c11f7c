from collections import Counter
from dataclasses import replace

import pytest

from tests.stress.cases import draw
from tests.stress.judge import check_bounds, judge


@pytest.mark.parametrize("first", [0, 60])
def test_random_problems_are_certified_or_explained(first):
    cases = [draw(seed) for seed in range(first, first + 60)]
    verdicts = Counter((case.well_scaled, judge(case)) for case in cases)
    assert verdicts[True, "certified"] > 25
    assert verdicts[True, "warned"] <= 1


def test_the_judge_catches_a_gap_that_is_too_small():
    plain = {"kernel": "gaussian", "offset": "constant", "constraint": "none", "loss": "absolute"}
    case = replace(draw(1), lam=1e-3, **plain)
    wrong = replace(case, lam=2e-3).problem().solve()
    with pytest.raises(AssertionError, match="understates"):
        check_bounds(case, wrong, wrong.certificate)
