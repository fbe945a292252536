"""Gathering and scattering."""

from __future__ import annotations

import functools

import numpy as np

from modeleditor._editing.forms.library import Site, Term, cover, form
from modeleditor._editing.forms.tensors import (
    along,
    expanded,
    fixed,
    flat,
    from_the_front,
    permuted,
    product,
    shaped,
    sizes,
)


@form("Gather GatherElements ScatterElements")
def indices_from_the_front(site: Site) -> Term:
    """With no negative index."""
    return site.again(site.x, from_the_front(site.inputs[1], site.x.size(site.axis())))


def _coordinates(site: Site) -> Term:
    first, depth = site.get("batch_dims", 0), fixed(site.inputs[1], -1)
    return from_the_front(site.inputs[1], site.op.vector(sizes(site.x)[first : first + depth]))


@form("GatherND ScatterND")
def coordinates_from_the_front(site: Site) -> Term:
    """With no negative index."""
    return site.again(site.x, _coordinates(site))


@form("Gather", ways=("Gather", "GatherElements", "GatherND"), cost=2)
def gathered_in_rank_three(site: Site, op_type: str) -> Term:
    """Gathered with a vector of indices, from rank 3."""
    op, axis, shape = site.op, site.axis(), sizes(site.x)
    outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
    x, places = shaped(site.x, [outer, shape[axis], inner]), from_the_front(flat(site.inputs[1]), shape[axis])
    if op_type == "Gather":
        y = op.Gather(x, places, axis=1)
    elif op_type == "GatherND":
        y = permuted(op.GatherND(permuted(x, (1, 0, 2)), places.unsqueeze(1)), (1, 0, 2))
    else:
        y = op.GatherElements(x, expanded(places.unsqueeze(0, 2), [outer, places.size(0), inner]), axis=1)
    return shaped(y, [*shape[:axis], *sizes(site.inputs[1]), *shape[axis + 1 :]])


def _offsets(site: Site) -> Term:
    """Where each index of GatherElements or ScatterElements points in the flattened data."""
    indices, shape = site.inputs[1], sizes(site.x)
    places = (
        from_the_front(indices, size)
        if axis == site.axis()
        else along(site.op.arange(indices.size(axis)), axis, len(shape))
        for axis, size in enumerate(shape)
    )
    return functools.reduce(site.op.Add, (at * product(shape[axis + 1 :]) for axis, at in enumerate(places)))


@form("GatherElements", cost=2)
def elements_by_offset(site: Site) -> Term:
    """A Gather from its flattened input."""
    return site.op.Gather(flat(site.x), _offsets(site))


@form("ScatterElements", cost=2)
def scattered_by_offset(site: Site) -> Term:
    """A ScatterND into its flattened input."""
    places = flat(_offsets(site)).unsqueeze(1)
    y = site.op.ScatterND(flat(site.x), places, flat(site.inputs[2]), reduction=site.get("reduction"))
    return shaped(y, sizes(site.x))


def _rows(site: Site) -> tuple[Term, Term]:
    """The data of GatherND or ScatterND as a matrix, and the row that each index means."""
    cover(not site.get("batch_dims"), "it has batches")
    shape, depth, coordinates = sizes(site.x), fixed(site.inputs[1], -1), _coordinates(site)
    cover(depth, "it indexes no axis")
    steps = (site.op.Gather(coordinates, at, axis=-1) * product(shape[at + 1 : depth]) for at in range(depth))
    matrix = shaped(site.x, [product(shape[:depth]), product(shape[depth:])])
    return matrix, flat(functools.reduce(site.op.Add, steps))


@form("GatherND", cost=2)
def rows_by_offset(site: Site) -> Term:
    """A Gather of rows."""
    *outer, _ = sizes(site.inputs[1])
    return shaped(site.op.Gather(*_rows(site)), outer + sizes(site.x)[fixed(site.inputs[1], -1) :])


@form("ScatterND", cost=2)
def rows_by_elements(site: Site) -> Term:
    """A ScatterElements into rows."""
    matrix, rows = _rows(site)
    shape = [rows.size(0), matrix.size(1)]
    places, updates = expanded(rows.unsqueeze(1), shape), shaped(site.inputs[2], shape)
    y = site.op.ScatterElements(matrix, places, updates, reduction=site.get("reduction"))
    return shaped(y, sizes(site.x))


@form("OneHot")
def one_hot_by_comparison(site: Site) -> Term:
    """By comparison and choice."""
    op, (indices, depth, values) = site.op, site.inputs
    axis, count = site.get("axis") % (indices.rank + 1), depth.cast(np.int64).reshape()
    places = along(op.arange(count), axis, indices.rank + 1)
    is_hot = op.Equal(from_the_front(indices, count).unsqueeze(axis), places)
    return op.Gather(values, is_hot.cast(np.int32))
