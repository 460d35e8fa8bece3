from attrs import asdict

from plural_runner.hub.grid import Grid
from plural_runner.results.comparison import compare
from plural_runner.results.leaderboard import rank
from plural_runner.results.sheets import pool
from tests.support.sheets import sheet


def test_a_stored_grid_compares_as_the_sheets_that_it_came_from():
    runs = [
        sheet([(1, 1), (1, None), (0.5, 0), (0, 0), (1, 0)], "whole"),
        sheet([0, 1, None], "part", exam_size=5),
    ]
    pooled = pool(runs)
    grid = Grid.loads(Grid.of(rank(pooled), pooled, runs).dumps())
    assert asdict(grid.compare(0, 1)) == asdict(compare(*runs))
    assert (grid.compare(1, 0).tasks, grid.compare(1, 0).b.unpaired) == (3, 2)
