"""A vendor that counts the door tags (D01, D02, …) on the sheet."""

import re

from plural.external import Episode, Run, serve


def work(episode: Episode, run: Run) -> str:
    sheet = episode.read(episode.files[0]).decode()
    tags = sorted(set(re.findall(r">(D\d+)<", sheet)))
    run.tool("read_tags", arguments={"file": episode.files[0]}, result=tags)
    episode.act("submit", doors=len(tags))
    return f"{len(tags)} doors"


app = serve.app(work)
