"""Joining finite constraints into one rule of each kind, so that many cost no more than one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array
from convexreg._runtime.spans import spans_of, split_into
from convexreg._shapes.convex_set import ConvexSet
from convexreg._shapes.rule import Rule


class RulePart(NamedTuple):
    """A declared rule's position after joining: the joined rule's index, and its rows there."""

    rule: int
    multipliers: Array | slice
    #: The declared rule, if the form's holds others too.
    declared: Rule | None


@dataclass(frozen=True, eq=False)
class _JoinedLinear(Rule):
    parts: tuple[Rule, ...]

    def current(self) -> Rule:
        parts = tuple(part.current() for part in self.parts)
        return self if parts == self.parts else _join_linear(parts)[0]


def join(rules: Sequence[Rule]) -> tuple[tuple[Rule, ...], list[RulePart]]:
    """The rules for the form, and where each of the given ones went."""
    members: dict[object, list[int]] = {}
    for number, rule in enumerate(rules):
        kind = (rule.linear, rule.sites.partial) if rule.finite else number
        members.setdefault(kind, []).append(number)
    joined, parts = [], {}
    for index, numbers in enumerate(members.values()):
        own = tuple(rules[number] for number in numbers)
        if len(own) == 1:
            joined.append(own[0])
            parts[numbers[0]] = RulePart(index, slice(None), None)
            continue
        rule, shares = _join_linear(own) if own[0].linear else _join_convex(own)
        joined.append(rule)
        for number, share in zip(numbers, shares, strict=True):
            parts[number] = RulePart(index, share, rules[number])
    return tuple(joined), [parts[number] for number in range(len(rules))]


def _join_linear(rules: tuple[Rule, ...]) -> tuple[Rule, list[Array]]:
    matrix = sparse.block_diag([rule.matrix for rule in rules], "csr")
    matrix = sparse.csr_array(matrix)[:, np.argsort(np.concatenate(_columns(rules)))]
    bound = np.concatenate([rule.bound for rule in rules])
    equal = np.concatenate([rule.equal for rule in rules])
    sites = rules[0].sites.followed_by([rule.sites for rule in rules[1:]])
    rows = split_into(np.arange(len(bound)), [len(rule.bound) for rule in rules])
    return _JoinedLinear(sites, matrix, bound, equal, rules), rows


def _join_convex(rules: tuple[Rule, ...]) -> tuple[Rule, list[Array]]:
    sites = rules[0].sites.followed_by([rule.sites for rule in rules[1:]])
    spans = spans_of(len(rule.sites) for rule in rules)

    def conditions(values: Any) -> list[Any]:
        found = []
        for rule, span in zip(rules, spans, strict=True):
            found += rule.conditions(values[span])
        return found

    return ConvexSet.of(sites, sum(len(rule.bound) for rule in rules), conditions), _columns(rules)


def _columns(rules: tuple[Rule, ...]) -> list[Array]:
    """Where each rule's values lie among all, which are ordered by output and then by site."""
    counts = [len(rule.sites) for rule in rules]
    outputs = rules[0].matrix.shape[1] // counts[0]
    table = np.arange(outputs * sum(counts)).reshape(outputs, -1)
    return [part.ravel() for part in np.hsplit(table, np.cumsum(counts[:-1]))]
