"""Hands jobs to pytest-xdist's workers. This module is also the plugin that those workers load.

xdist has no hook or option to stop handing out jobs, or to leave a remote worker's disk alone. For those,
`_Controller` sets attributes of xdist's own session, which no other file touches.
"""

from __future__ import annotations

import gc
import os
import pickle
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import pytest

from .._errors import ConformanceError
from .bench import Bench, Job, Product, Settings, carry_out

_KEY = "modeleditor"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# No configuration, conftest or plugin of the user's applies, and no argument names a local path.
_ARGUMENTS = (
    f"--config-file={os.devnull}",
    "--noconftest",
    "--disable-plugin-autoload",
    "--capture=no",
    "--assert=plain",
    "--dist=load",
    "--maxschedchunk=1",
    *(f"-pno:{name}" for name in ("cacheprovider", "terminal", "faulthandler", "logging")),
    *(f"-pno:{name}" for name in ("threadexception", "unraisableexception")),
    "-pxdist.plugin",
    f"-p{__name__}",
)


def distribute(
    jobs: Sequence[Job], settings: Settings, gateways: Sequence[str], receive: Callable[[Job, Product], bool]
) -> None:
    """Run the jobs on these execnet gateways. `receive` gets each product, and returns whether to go on."""
    controller = _Controller(jobs, settings, receive)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYTEST_")]:
            patch.delenv(name)
        pytest.main([*_ARGUMENTS, *(f"--tx={gateway}" for gateway in gateways)], plugins=[controller])
    if controller.interrupted:
        raise KeyboardInterrupt
    if controller.waiting and not controller.stopped:
        raise ConformanceError(f"the workers did not finish: {controller.trouble or 'no reason was given'}")


class _Controller:
    def __init__(
        self, jobs: Sequence[Job], settings: Settings, receive: Callable[[Job, Product], bool]
    ) -> None:
        self.waiting = {str(index): job for index, job in enumerate(jobs)}
        self.interrupted = self.stopped = False
        self.trouble = ""
        self._work = pickle.dumps((list(jobs), settings))
        self._receive = receive

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        self._session: Any = config.pluginmanager.getplugin("dsession")
        # A remote worker has its own installation, so xdist need not copy pytest into a folder there.
        self._session.nodemanager.roots = []
        for spec in specs:
            spec.env = _ONE_THREAD | spec.env
            spec.chdir = None if spec.chdir == "pyexecnetcache" else spec.chdir

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_KEY] = (metadata.version("modeleditor"), self._work)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            product = Product(problems=[str(report.longrepr)])
        elif report.when == "call":
            product = pickle.loads(dict(report.user_properties)[_KEY])  # type: ignore[arg-type]
        else:
            return
        job = self.waiting.pop(report.nodeid.rpartition("::")[2], None)
        if job is not None and not self._receive(job, product):
            self.stopped = True
            self._session.shouldstop = "stopped"

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error == "keyboard-interrupt":
            self.interrupted = True
        elif error:
            self.trouble = self.trouble or f"{node.gateway.spec}: {_last_line(error)}"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist stops with a subclass.
        self.interrupted |= excinfo.type is KeyboardInterrupt

    def pytest_internalerror(self, excrepr: object) -> bool:
        self.trouble = self.trouble or _last_line(
            getattr(getattr(excrepr, "reprcrash", None), "message", excrepr)
        )
        return True


def _last_line(error: object) -> str:
    return str(error).strip().rpartition("\n")[2]


class _JobItem(pytest.Item):
    job: Job
    bench: Bench

    def runtest(self) -> None:
        product = Product()
        carry_out(self.job, self.bench, product)
        self.user_properties.append((_KEY, pickle.dumps(product)))

    def teardown(self) -> None:
        self.user_properties.clear()


def pytest_collection(session: pytest.Session) -> bool | None:
    """On a worker, the items are the controller's jobs. Nothing is read from disk."""
    workerinput = getattr(session.config, "workerinput", None)
    if workerinput is None:
        return None
    version, work = workerinput[_KEY]
    if version != metadata.version("modeleditor"):
        raise ConformanceError(
            f"this worker has modeleditor {metadata.version('modeleditor')}, not {version}"
        )
    jobs, settings = pickle.loads(work)
    bench = Bench(settings)
    session.config.add_cleanup(bench.close)
    gc.freeze()  # Only workers come this far, and their process is ours.
    for index, job in enumerate(jobs):
        item = _JobItem.from_parent(session, name=str(index))
        item.job, item.bench = job, bench
        session.items.append(item)
    session.testscollected = len(session.items)
    session.config.hook.pytest_collection_finish(session=session)
    return True
