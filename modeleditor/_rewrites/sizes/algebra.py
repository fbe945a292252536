"""Sizes as polynomials of unknowns, and what the graph forces them to be.

A size is a number, a symbol that stands for one polynomial, or None if nothing is known. What is learnt holds
in every run that the original model completes.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from modeleditor._graph.specs import Dim

_Polynomial = dict[tuple[str, ...], int]  # the coefficient of each sorted product of unknowns
# Past these a size is unknown. The last keeps the arithmetic far from overflowing an int64.
_MAX_TERMS, _MAX_DEGREE, _MAX_COEFFICIENT = 8, 6, 1 << 31


def _sum(first: _Polynomial, second: _Polynomial, sign: int = 1) -> _Polynomial:
    total = dict(first)
    for term, coefficient in second.items():
        total[term] = total.get(term, 0) + sign * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _product(first: _Polynomial, second: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for term, factor in first.items():
        total = _sum(total, {tuple(sorted(term + other)): factor * c for other, c in second.items()})
    return total


def _leading(polynomial: _Polynomial) -> tuple[str, ...]:
    return max(polynomial, key=lambda term: (len(term), term))


def _without(term: tuple[str, ...], part: Iterable[str]) -> tuple[str, ...]:
    return tuple((Counter(term) - Counter(part)).elements())


class Sizes:
    def __init__(self, new_symbol: Callable[[], str]) -> None:
        self._new_symbol = new_symbol
        self._polynomials: dict[str, _Polynomial] = {}  # a symbol without one is an unknown
        self._symbols: dict[Hashable, str] = {}
        self._least: dict[str, float] = {}  # 0 for any other unknown
        self._solved: dict[str, Dim] = {}
        self._consequences: dict[str, tuple[Dim, Dim]] = {}
        self._members: dict[str, frozenset[Dim]] = {}  # of a broadcast size
        self._yields_to: dict[Dim, Dim] = {}

    def _polynomial(self, size: int | str) -> _Polynomial:
        if isinstance(size, int):
            return {(): size} if size else {}
        return self._polynomials.get(size) or {(size,): 1}

    def _size(self, polynomial: _Polynomial) -> Dim:
        if not any(polynomial):
            return polynomial.get((), 0)
        (term, coefficient), *others = polynomial.items()
        if not others and len(term) == coefficient == 1:
            return term[0]
        is_large = (
            max(map(len, polynomial)) > _MAX_DEGREE or max(map(abs, polynomial.values())) > _MAX_COEFFICIENT
        )
        if is_large or len(polynomial) > _MAX_TERMS:
            return None
        key = frozenset(polynomial.items())
        if key not in self._symbols:
            self._symbols[key] = symbol = self._new_symbol()
            self._polynomials[symbol] = polynomial
        return self._symbols[key]

    def unknown(self, *definition: Hashable, least: float = 0, yields_to: Dim = None) -> Dim:
        """One symbol for all equal definitions. Broadcast against `yields_to`, it gives that size."""
        if None in definition:
            return None
        if definition not in self._symbols:
            self._symbols[definition] = symbol = self._new_symbol()
            self._least[symbol], self._yields_to[symbol] = least, yields_to
        return self.resolved(self._symbols[definition])

    def add(self, first: Dim, second: Dim, sign: int = 1) -> Dim:
        if first is None or second is None:
            return None
        return self._size(_sum(self._polynomial(first), self._polynomial(second), sign))

    def subtract(self, first: Dim, second: Dim) -> Dim:
        return self.add(first, second, -1)

    def multiply(self, first: Dim, second: Dim) -> Dim:
        if first is None or second is None:
            return None
        if isinstance(first, int) and isinstance(second, int):
            return first * second
        return self._size(_product(self._polynomial(first), self._polynomial(second)))

    def product(self, sizes: Iterable[Dim]) -> Dim:
        return functools.reduce(self.multiply, (1, *sizes))

    def quotient(self, whole: Dim, part: Dim) -> Dim:
        """The polynomial that gives `whole` when multiplied by `part`, if there is one."""
        if whole is None or not part:
            return None
        if isinstance(whole, int) and isinstance(part, int):
            return None if whole % part else whole // part
        rest, divisor = self._polynomial(whole), self._polynomial(part)
        lead, result = _leading(divisor), {}
        for _ in range(_MAX_TERMS):
            if not rest:
                break
            top = _leading(rest)
            term = _without(top, lead)
            if len(term) != len(top) - len(lead) or rest[top] % divisor[lead]:
                return None
            result[term] = rest[top] // divisor[lead]
            rest = _sum(rest, _product({term: result[term]}, divisor), -1)
        return None if rest else self._size(result)

    def least(self, size: Dim) -> float:
        """A lower bound."""
        if not isinstance(size, str):
            return -math.inf if size is None else size
        if size not in self._polynomials:
            return self._least.get(size, 0)
        bound, known = 0.0, self._least.get(size, -math.inf)
        for term, coefficient in self._polynomials[size].items():
            bounds = list(map(self.least, term))
            if term and (coefficient < 0 or min(bounds) < 0):
                return known
            bound += coefficient * math.prod(bounds)
        return max(bound, known)

    def is_positive(self, size: Dim) -> bool:
        return self.least(size) > 0

    def vanishes_with(self, size: Dim, other: Dim) -> bool:
        """Whether `size` is 0 whenever `other` is."""
        if size is None or other is None:
            return False
        terms = list(self._polynomial(other))
        if len(terms) != 1:
            return self.quotient(size, other) is not None
        doubtful = {unknown for unknown in terms[0] if not self.is_positive(unknown)}
        return all(doubtful.issubset(term) for term in self._polynomial(size))

    def broadcast(self, first: Dim, second: Dim) -> Dim:
        if first == second or second == 1:
            return first
        if first == 1:
            return second
        for size in sorted((first, second), key=lambda size: not isinstance(size, int)):
            if isinstance(size, int) or self.least(size) > 1:
                return size
        if first is None or second is None:
            return None
        members = {
            self.resolved(m) for size in (first, second) for m in self._members.get(str(size), (size,))
        }
        for member in sorted(members, key=str):
            if (other := self.resolved(self._yields_to.get(member))) != member and other in members:
                members.remove(member)
        if len(members) == 1 or len(members) > _MAX_TERMS:
            return members.pop() if len(members) == 1 else None
        result = self.unknown("broadcast", frozenset(members), least=min(1, *map(self.least, members)))
        if result == self._symbols["broadcast", frozenset(members)]:
            self._members[str(result)] = frozenset(members)
        return result

    def resolved(self, size: Dim) -> Dim:
        """The size in terms of the unknowns that have not been solved for."""
        if not self._solved or not isinstance(size, str):
            return size
        current: Dim = size
        passed = []
        while isinstance(current, str):
            terms = self._polynomial(current)
            if not any(unknown in self._solved for term in terms for unknown in term):
                break
            total: Dim = 0
            for term, coefficient in terms.items():
                total = self.add(total, self.product([coefficient, *(self._solved.get(u, u) for u in term)]))
            if total is None:
                break
            passed.append(current)
            current = total
        self._solved.update((symbol, current) for symbol in passed if symbol in self._solved)
        return current

    def learn_least(self, size: Dim, bound: float) -> None:
        if not isinstance(size, str) or self.least(size) >= bound:
            return
        self._least[size] = bound
        terms = list(self._polynomial(size))
        if bound > 0 and len(terms) == 1:
            self._least.update((unknown, 1) for unknown in terms[0] if self.least(unknown) == 0)

    def learn_quotient(self, whole: Dim, part: Dim) -> Dim:
        """An unknown for a division that is known to be exact. Solving for it relates the two sizes."""
        size = self.unknown("quotient", whole, part, least=min(1, max(0, self.least(whole))))
        if size is not None and size == self._symbols["quotient", whole, part]:
            self._consequences[str(size)] = whole, part
        return size

    def learn_equal(self, first: Dim, second: Dim) -> None:
        first, second = self.resolved(first), self.resolved(second)
        if first is None or second is None or first == second:
            return
        zero = _sum(self._polynomial(first), self._polynomial(second), -1)
        if len(zero) > 1:
            common = functools.reduce(Counter.__and__, map(Counter, zero))
            cancelled = [unknown for unknown in common.elements() if self.is_positive(unknown)]
            zero = {_without(term, cancelled): coefficient for term, coefficient in zero.items()}
        occurrences = Counter(unknown for term in zero for unknown in term)
        solvable = [
            term[0]
            for term, coefficient in zero.items()
            if len(term) == 1 == occurrences[term[0]] and not any(c % coefficient for c in zero.values())
        ]
        # The newest is solved for, so that sizes stay in terms of the inputs'.
        newest = max(occurrences, key=_age, default=None)
        if newest is None or newest not in solvable or newest in self._solved:
            return
        divisor = -zero.pop((newest,))
        solution = self._size({term: coefficient // divisor for term, coefficient in zero.items()})
        if solution is None or (isinstance(solution, int) and solution < self.least(newest)):
            return
        self.learn_least(solution, self.least(newest))
        self._solved[newest] = solution
        if newest in self._consequences:
            whole, part = self._consequences.pop(newest)
            self.learn_equal(whole, self.multiply(part, solution))


def _age(symbol: str) -> int:
    return int(symbol.rpartition("#")[2])
