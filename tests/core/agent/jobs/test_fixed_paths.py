"""A job gets no tree of its own if its paths would lead elsewhere from there."""

import pytest

from core.agent.jobs import fixed_paths


@pytest.mark.parametrize(
    ("run", "is_fixed"),
    [
        ("python train.py --data=../data", True),
        ("cd '../data' && ls", True),
        ("ls ../data; cd src", True),
        ("cd src && python ../train.py", False),
        ("cat $(dirname $0)/../config a/../b", False),
        ("# not ../data\necho wait.../", False),
    ],
)
def test_only_a_path_above_the_jobs_folder_ties_it_to_the_workdir(run, is_fixed):
    assert bool(fixed_paths.by_position({"setup": None, "run": run, "variables": {}})) == is_fixed
