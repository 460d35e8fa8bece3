from tests.support.jobs import project, score  # noqa: F401 (fixtures)
from tests.support.quiz import cli, quiz  # noqa: F401 (fixtures)
