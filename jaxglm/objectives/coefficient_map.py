"""Other coordinates for a fit's parameters: an orthonormal basis, a subspace, or both."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from jaxglm.backends.protocol import Backend
from jaxglm.objectives.block_sums import Point
from jaxglm.runtime.arrays import Array


class CoefficientMap(NamedTuple):
    """The parameters `origin + axes @ g`, for coordinates g."""

    origin: Array
    axes: Any
    """A `Basis`, which keeps the Hessian's structure."""
    held: Array = False
    """The coordinates that move nothing. Their axes are zero, so that no shape depends on them."""

    def at(self, g: Array) -> Array:
        return self.origin + self.axes @ g

    def point(self, g: Array, basis: Any = None, **how: Any) -> Point:
        """Return the point at which sums are derivatives in g, or along a `basis` for g."""
        return Point(self.at(g), self.axes if basis is None else self.axes @ basis, **how)

    def after(self, inner: Self) -> Self:
        """Return the map that applies `inner` first."""
        return inner._replace(origin=self.at(inner.origin), axes=self.axes @ inner.axes)


class MappedBackend(NamedTuple):
    """A back end whose points are in the `coordinates`. A derivative needs a point with a basis."""

    backend: Backend
    coordinates: CoefficientMap

    @property
    def rows(self) -> int:
        return self.backend.rows

    def sum[Sum](self, function: Callable[..., Sum], *arguments: Any, **how: Any) -> Sum:
        model, point, *others = arguments
        basis = None if point.basis is None else self.coordinates.axes @ point.basis
        point = point._replace(params=self.coordinates.at(point.params), basis=basis)
        return self.backend.sum(function, model, point, *others, **how)
