import re

from tests.docs.pages import ROOT


def test_every_test_that_the_threat_model_cites_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "security.md").read_text()))
    sources = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    assert len(cited) > 20 and cited <= set(re.findall(r"def (test_\w+)", sources))
