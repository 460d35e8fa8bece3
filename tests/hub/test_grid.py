from functools import cached_property

import attrs

from plural_runner.hub import grid
from plural_runner.results.sheets import Sheet


def test_a_stored_grid_fills_in_only_what_a_sheet_would_work_out(monkeypatch):
    monkeypatch.setattr(grid, "AgentRecord", dict)
    column = grid.Column(agent={}, outcomes=[(), (1.0, None)], cells=[1, 0], jobs=[], runs=[0, 0])
    sheet = grid._sheet(column, ["ran", "never-ran"])
    cached = {name for name, each in vars(Sheet).items() if isinstance(each, cached_property)}
    filled = vars(sheet).keys() - attrs.fields_dict(Sheet).keys()
    assert filled == {"scores", "floors", "outcomes"}
    assert filled <= cached
    assert sheet.floors == {0: 0.5}
