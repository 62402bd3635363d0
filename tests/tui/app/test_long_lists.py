"""A change to a long list costs little, and leaves it as a fresh sort would."""

import random

import pytest

from tui.widgets.rows import Rows


class CountedOrder:
    calls = 0

    def __call__(self, row):
        self.calls += 1
        return row[1]


def listed(records, order, reverse):
    rows = Rows(lambda row: row[0], lambda row: f"row-{row[0]}", order)
    rows.sort(order, reverse=reverse)
    rows.restrict(lambda row: row[0] % 5, lambda row: "")
    rows.put(records)
    return rows


@pytest.mark.parametrize("reverse", [False, True])
def test_a_few_changes_move_only_their_own_rows(reverse):
    chance, order = random.Random(1), CountedOrder()
    rows = listed([(key, chance.random()) for key in range(2000)], order, reverse)
    rows.select_at(700)
    chosen = rows.selected[0]
    for _ in range(20):
        order.calls = 0
        rows.put([(chance.randrange(2500), chance.random()) for _ in range(3)])
        rows.drop({chance.randrange(2000)} - {chosen})
        shown = rows.shown
        assert order.calls < 60
        fresh = listed(rows.all.values(), CountedOrder(), reverse)
        assert (shown, set(rows.left_out)) == (fresh.shown, set(fresh.left_out))
        assert rows.selected[0] == chosen


def test_many_changes_are_sorted_once():
    chance, order = random.Random(2), CountedOrder()
    rows = listed([(key, chance.random()) for key in range(2000)], order, reverse=False)
    assert rows.count == 1600
    order.calls = 0
    rows.put((key, chance.random()) for key in range(4000))
    ranks = [rows.all[key][1] for key in rows.shown]
    assert ranks == sorted(ranks)
    assert order.calls < 2 * 4000
