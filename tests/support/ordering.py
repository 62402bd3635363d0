"""The order in which test files are handed to the workers."""

from collections import defaultdict
from operator import attrgetter

_ENGINES = {"sandbox", "lab", "sky", "box", "dev"}


def in_running_order(tests):
    """Long files first and brief ones last, so that the workers finish together.

    Those that need Kubernetes come late and together, because it takes CPU time from its start to the end of the run.
    """
    files = defaultdict(list)
    for test in tests:
        files[test.path].append(test)
    return [test for file in sorted(files.values(), key=_rank) for test in file]


def _rank(file):
    fixtures = set().union(*map(attrgetter("fixturenames"), file))
    if any(test.get_closest_marker("timeout") for test in file):
        return 0
    if "kube_cluster" in fixtures or any(test.get_closest_marker("kubernetes") for test in file):
        return 3
    if "hosts" in fixtures:
        return 1
    return 2 if fixtures & _ENGINES else 4
