"""Dependency trees, as the head of each word. Words count from 1, and 0 is the root."""

from collections.abc import Sequence

import numpy as np

MOST_WORDS = 2000  # in a sentence, since a parser scores every pair

_FAR = 1e9  # stands for infinity, so that differences stay numbers


def tree_fault(heads: Sequence[int]) -> tuple[int, str] | None:
    """The first word that keeps the heads from being a tree with one root, and why, or None."""
    for word, head in enumerate(heads, 1):
        if not 0 <= head <= len(heads):
            return word, f"word {word} has the head {head}, in a sentence of {len(heads)} word(s)"
        if head == word:
            return word, f"word {word} is its own head"
    roots = [word for word, head in enumerate(heads, 1) if head == 0]
    if len(roots) > 1:
        return roots[1], f"words {roots[0]} and {roots[1]} both have the head 0, and a tree has one"
    reached_from = [-1] + [0] * len(heads)
    for first in range(1, len(heads) + 1):
        word = first
        while not reached_from[word]:
            reached_from[word], word = first, heads[word - 1]
        if reached_from[word] == first:
            return word, f"the heads form a cycle through words {word} and {heads[word - 1]}"
    return None


def best_tree(scores: np.ndarray) -> list[int]:
    """The heads of the tree with one root whose arcs have the highest sum. Arcs may cross.

    `scores` is [words, 1 + words]: row i is word i + 1, column 0 the root, and column j word j.
    """
    size = len(scores)
    rows = np.nan_to_num(np.asarray(scores, float), nan=-_FAR).clip(-_FAR, _FAR)
    rows[np.arange(size), np.arange(1, size + 1)] = -np.inf
    greedy = rows.argmax(axis=1).tolist()
    return _chu_liu_edmonds(rows) if tree_fault(greedy) else greedy


def _chu_liu_edmonds(scores: np.ndarray) -> list[int]:
    """The maximum spanning tree, by Tarjan's quadratic form of the Chu-Liu-Edmonds algorithm.

    Cycles are contracted until one node is left, and only that may take the root as its head.
    """
    size = len(scores)
    # For each node that is not yet in a cycle: the best arc from each head, and its dependent.
    arcs = {word: (scores[word], np.full(size + 1, word)) for word in range(size)}
    node_of = np.arange(size)
    chosen: dict[int, tuple[int, int]] = {}  # a node's arc, as its dependent and its head
    cycle_of: dict[int, int] = {}
    path, newest = [0], size - 1
    while len(arcs) > 1:
        row, dependents = arcs[path[-1]]
        head = 1 + int(row[1:].argmax())
        chosen[path[-1]] = dependents[head], head
        row -= row[head]  # what another arc would gain over this one
        if (node := int(node_of[head - 1])) not in path:
            path.append(node)
            continue
        start, newest = path.index(node), newest + 1
        cycle, path[start:] = path[start:], [newest]
        rows, owners = map(np.stack, zip(*map(arcs.pop, cycle), strict=True))
        best = rows.argmax(axis=0), np.arange(size + 1)
        is_inside = np.isin(node_of, cycle)
        arcs[newest] = np.where(np.r_[False, is_inside], -np.inf, rows[best]), owners[best]
        node_of[is_inside] = newest
        cycle_of |= dict.fromkeys(cycle, newest)
    chosen[newest] = arcs[newest][1][0], 0

    heads, entered = [0] * size, set[int]()
    for node in range(newest, -1, -1):
        if node not in entered:  # else an arc into its cycle has replaced its own
            inner, head = chosen[node]
            heads[inner] = head
            while inner != node:
                entered.add(inner)
                inner = cycle_of[inner]
    return heads
