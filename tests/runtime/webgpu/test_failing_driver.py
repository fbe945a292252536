import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import failing_driver
import pytest
from failing_driver import scenarios

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc") or not failing_driver.real_manifest(),
    reason="needs a C compiler and a Vulkan driver to wrap",
)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return failing_driver.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="module")
def process(environment):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment):
            pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("scenario", scenarios.ALL, ids=lambda scenario: scenario.__name__)
def test_scenario(process, scenario):
    failure = process.submit(scenarios.run, scenario).result(timeout=300)
    assert failure is None, failure


def test_a_process_whose_device_is_lost_unnoticed_exits_cleanly(environment):
    program = "from failing_driver.scenarios import *; lose_the_device_unnoticed()"
    folder = Path(failing_driver.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=os.environ | environment, timeout=300
    )
    assert done.returncode == 0
