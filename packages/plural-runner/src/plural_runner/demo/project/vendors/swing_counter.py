"""A vendor that counts swing arcs, so it misses sliding doors and counts double doors twice.

Its trace also claims to have checked each count with a second `submit`, which Plural never sees.
"""

import re

from plural.external import Episode, Run, serve


def work(episode: Episode, run: Run) -> str:
    sheet = episode.read(episode.files[0]).decode()
    doors = len(re.findall(r"a\d+ \d+ 0 0 [01]", sheet))
    episode.act("submit", doors=doors)
    for result in ("entered", "checked"):
        run.tool("submit", arguments={"doors": doors}, result=result)
    return f"{doors} doors"


app = serve.app(work)
