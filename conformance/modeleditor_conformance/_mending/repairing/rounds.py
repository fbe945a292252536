"""One round: from the nodes that a check blames, to patches for them and for all that fail alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence

import onnx_ir as ir

from modeleditor.internal import Form, Patch, Survey, reads, subgraphs, walk

from ..._cases.trial import Feeds
from .search import Problem, Search, Solution
from .trials import Grade, Result, Trials
from .values import Values

_WINDOW_SIZES = (4, 12, 40)
_MOST_WHOLE_CHECKS = 8


class Round:
    def __init__(self, search: Search, survey: Survey, feed_sets: Sequence[Feeds]) -> None:
        self._search, self.survey = search, survey
        self._values = Values(survey, feed_sets, search.bench.targets)
        self._position = {node: position for position, node in enumerate(survey.nodes.values())}
        self.solutions: dict[ir.Node, Solution] = {}
        self.tried: dict[Form, None] = {}
        self.stubborn: ir.Node | None = None
        """The node at which the last search gave up."""

    def mend(self, node: ir.Node, whole: Callable[[ir.Node, Patch], Result]) -> bool:
        """Whether a way round this node's fault was found. `whole` checks a patch in the whole model."""
        self.stubborn, self.tried = node, {}
        inner = [other for other in walk([node]) if other is not node and other.op_type != "Constant"]
        for suspect in (*inner, node):
            if suspect in self.solutions or (window := self._failing([suspect])):
                self.stubborn = suspect
                return suspect in self.solutions or self._mend_in(window, suspect)
        for suspect in (node, *inner):
            if window := next(filter(None, map(self._failing, self._windows(suspect))), []):
                return self._mend_in(self._shrunk(window), suspect)
        return self._mend_in_the_whole(node, whole)

    def keep_on_target(self, fallen: Iterable[ir.Node]) -> None:
        """Patch those that a form keeps from falling back."""
        hopeless = set()
        nodes = [node for node in fallen if not subgraphs(node)]
        self._prefetch(nodes)
        for node in nodes:
            kind = node.op_type, *(value and (value.dtype, len(value.shape or ())) for value in node.inputs)
            if kind in hopeless:
                continue
            trials = self._trials([node])
            # What does not fall back alone does so for its neighbours' sake.
            if trials.as_it_is().grade is not Grade.FALLS_BACK or not self._solve(
                node, trials, Grade.FALLS_BACK
            ):
                hopeless.add(kind)

    def _trials(self, nodes: list[ir.Node]) -> Trials:
        return Trials(self._search.bench, self.survey.excerpt(nodes), self._values.read_by(nodes))

    def _failing(self, nodes: list[ir.Node]) -> list[ir.Node]:
        return [] if self._trials(nodes).as_it_is().grade else nodes

    def _prefetch(self, nodes: Collection[ir.Node]) -> None:
        for graph in dict.fromkeys(node.graph for node in nodes):
            self._values.read_by([node for node in nodes if node.graph is graph])

    def _solve(self, node: ir.Node, trials: Trials, above: Grade = Grade.FAILS, levels: int = 3) -> bool:
        judge = functools.partial(trials.patched, node.name or "")
        problem = Problem(self._search, self.survey, node, self._values.read_by([node]), judge)
        if solution := self._search.solve(problem, above, levels):
            self.solutions[node] = solution
        self.tried.update(dict.fromkeys(problem.tried))
        return solution is not None

    def _mend_in(self, window: list[ir.Node], suspect: ir.Node) -> bool:
        """The window fails, and no smaller one does. Any of its nodes may be the one to change."""
        if not self.solutions.keys().isdisjoint(window):
            return True
        trials, order = self._trials(window), sorted(window, key=lambda node: node is not suspect)
        plans = [(node, levels) for levels in ([3] if len(window) == 1 else [1, 2]) for node in order]
        patched = next((node for node, levels in plans if self._solve(node, trials, levels=levels)), None)
        if patched is not None:
            self._mend_alike(patched, window)
        return patched is not None

    def _mend_alike(self, patched: ir.Node, window: list[ir.Node]) -> None:
        operators = {node.op_type for node in window}
        size = 1 if len(window) == 1 else 2 * len(window)
        others = (node for node in self.survey.nodes.values() if node.op_type == patched.op_type)
        windows = {node: self._around(node, size, operators) for node in others if node not in self.solutions}
        self._prefetch([node for nodes in windows.values() for node in nodes])
        for node, nodes in windows.items():
            if operators == {other.op_type for other in nodes} and self.solutions.keys().isdisjoint(nodes):
                trials = self._trials(nodes)
                if not trials.as_it_is().grade and not self._solve(node, trials):
                    return  # the next check says whether it matters

    def _mend_in_the_whole(self, node: ir.Node, whole: Callable[[ir.Node, Patch], Result]) -> bool:
        """No excerpt shows the fault. A form must still keep the node's own bounds."""
        trials, checks = self._trials([node]), iter(range(_MOST_WHOLE_CHECKS))

        def judge(patch: Patch) -> Result:
            is_worth_it = trials.patched(node.name or "", patch).grade and next(checks, None) is not None
            return whole(node, patch) if is_worth_it else Result(Grade.FAILS)

        problem = Problem(self._search, self.survey, node, self._values.read_by([node]), judge)
        if solution := self._search.solve(problem, Grade.FAILS, levels=1):
            self.solutions[node] = solution
        self.tried.update(dict.fromkeys(problem.tried))
        return solution is not None

    def _windows(self, node: ir.Node) -> Iterator[list[ir.Node]]:
        """Ever more of the nodes near it."""
        previous = [node]
        for size in _WINDOW_SIZES:
            if (window := self._around(node, size)) != previous:
                yield (previous := window)

    def _around(self, node: ir.Node, size: int, operators: Container[str] | None = None) -> list[ir.Node]:
        found = {node: None}
        waiting = [node]
        while waiting and len(found) < size:
            here = waiting.pop(0)
            producers = [value.producer() for value in reads(here)]
            for other in (*producers, *(user for value in here.outputs for user in value.consumers())):
                is_new = other is not None and other.graph is node.graph and other not in found
                if (
                    other
                    and is_new
                    and other.op_type != "Constant"
                    and other.op_type in (operators or [other.op_type])
                ):
                    found[other] = None
                    waiting.append(other)
        return sorted(list(found)[:size], key=self._position.__getitem__)

    def _shrunk(self, window: list[ir.Node]) -> list[ir.Node]:
        for node in [*window[::-1], *window]:
            if node in window and len(window) > 1:
                window = self._failing([other for other in window if other is not node]) or window
        return window
