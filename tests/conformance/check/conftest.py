from pathlib import Path

import pytest

from modeleditor_conformance import open_target

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    plan = tmp_path_factory.mktemp("plan") / "fault"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(HERE)
        patch.setenv("PYTHONPATH", str(HERE))
        patch.setenv("PLANTED_FAULT", str(plan))
        with open_target("check_faults:target", timeout=600) as target:
            yield target, plan


@pytest.fixture
def planted(worker):
    target, plan = worker

    def plant(fault, node):
        plan.write_text(f"{fault} {node}")
        return target

    return plant
