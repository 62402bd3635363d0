"""A trial launch through a remote engine."""

import os

import pytest


@pytest.mark.skipif(not os.environ.get("SKYTUI_TEST_THOROUGH"), reason="needs SKYTUI_TEST_THOROUGH=1")
def test_a_trial_runs_on_a_pool_that_only_the_engine_reaches(box):
    box.pool(2)
    report = box.laptop("ada").run("check", "--launch", "ssh/lab", "-y").stdout
    assert report.count("✓") == 11, report
    assert "through a forward" in report
