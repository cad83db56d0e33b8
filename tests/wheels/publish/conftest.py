import pytest
from wheels.publish.github_stand_in import GitHub
from wheels.publish.loopback import package_index

from support.servers import answering


@pytest.fixture
def index(tmp_path):
    with package_index(tmp_path / "index") as gate:
        yield gate


@pytest.fixture
def github():
    stand_in = GitHub()
    with answering(stand_in.answer) as stand_in.url:
        yield stand_in
