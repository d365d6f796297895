"""The code of docs/vendor/guide.md."""

import re

from support import ROOT


def steps():
    """Each step's blocks of code, by language."""
    sections = re.split(r"^## Step", (ROOT / "docs/vendor/guide.md").read_text(), flags=re.M)[1:]
    return [dict(re.findall(r"^```(\w+)\n(.*?)^```", s, flags=re.M | re.S)) for s in sections]


def take(step, project):
    if "c" not in step:
        return
    (project / step["c"].split()[1]).write_text(step["c"])
    table = project / "src/device.c"
    for hunk in step["diff"].split("@@\n"):
        context, added = (line[1:] for line in hunk.splitlines(keepends=True))
        assert table.read_text().count(context) == 1
        table.write_text(table.read_text().replace(context, context + added))
