"""A trial launch from the Infra screen, on simulated AWS."""

from tests.support.app_pilot import open_app


async def test_a_trial_shows_its_price_goes_on_behind_the_screen_and_ends_in_a_report_to_copy(sky, monkeypatch):
    aws = sky.open("aws")
    for name, value in sky.box.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(sky.box.project)
    aws.forbidden = {"DescribePlacementGroups"}
    async with open_app(sky.box.client, (140, 44)) as user:
        await user.press("3")
        await user.sees("Missing permissions: ec2:DescribePlacementGroups")
        aws.forbidden = set()
        await user.press("g")
        await user.selects("aws")
        await user.press("T")
        await user.sees("Start a trial launch?", "m6i.large", "$0.14 an hour")
        assert aws.create_call not in aws.calls
        await user.press("y")
        await user.sees("✓ ssh", "cancel trial")
        await user.press("escape")
        await user.is_told("Trial on aws/us-east-1: Passed")
        await user.press("T")
        await user.sees("The machine ended itself")
        await user.press("c")
        report = user.app.clipboard.splitlines()
    assert [line[0] for line in report[2:-1]] == ["✓"] * 11, report
    assert not aws.leftovers()
