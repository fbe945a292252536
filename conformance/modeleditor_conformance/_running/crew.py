"""Hands jobs to the workers or, if there are none, does them in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._errors import ConformanceError
from .bench import Bench, Job, Product, Settings, carry_out

Progress = Callable[[str, int, int], None]  # stage, done, total
_Job = TypeVar("_Job", bound=Job)


class Crew:
    def __init__(self, gateways: Sequence[str], progress: Progress) -> None:
        self._gateways, self._progress = gateways, progress
        self._bench: Bench | None = None

    def close(self) -> None:
        if self._bench:
            self._bench.close()

    def carry_out(
        self, stage: str, jobs: Sequence[_Job], settings: Settings, receive: Callable[[_Job, Product], bool]
    ) -> None:
        """`receive` says whether to go on. Raises `ConformanceError` if a target cannot be used."""
        done, total, unavailable = 0, sum(job.units for job in jobs), ""

        def counted(job: Any, product: Product) -> bool:
            nonlocal done, unavailable
            go_on, unavailable, done = (
                receive(job, product),
                unavailable or product.unavailable,
                done + job.units,
            )
            self._progress(stage, done, total)
            return go_on and not unavailable

        if not jobs:
            return
        self._progress(stage, 0, total)
        if self._gateways:
            from .distribution import distribute

            distribute(jobs, settings, self._gateways[: len(jobs)], counted)
        else:
            self._carry_out_here(jobs, settings, counted)
        if unavailable:
            raise ConformanceError(unavailable)

    def _carry_out_here(
        self, jobs: Sequence[Job], settings: Settings, receive: Callable[[Job, Product], bool]
    ) -> None:
        from threadpoolctl import threadpool_limits

        self._bench = self._bench or Bench(settings)
        self._bench.begin(settings)
        with threadpool_limits(1):
            for job in jobs:
                product = Product()
                try:
                    carry_out(job, self._bench, product)
                finally:
                    go_on = receive(job, product)
                if not go_on:
                    return
