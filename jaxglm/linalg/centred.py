"""The Hessian of a ridge that treats all classes of a multinomial alike."""

import numpy as np

from jaxglm.runtime.arrays import Array, Node, namespace


class Centred(Node):
    """The Kronecker product `(I - 11' / classes) x diag(s)`, where `base` repeats s for each logit.

    Its quadratic form sums the weighted squares of all classes' coefficients about their mean, with
    zeros for the reference class. So it does not matter which class that is.
    """

    _static = ("width", "classes")

    def __init__(self, base: Array, width: int, classes: int) -> None:
        self.base, self.width, self.classes = base, width, classes

    def diagonal(self) -> Array:
        return self.base * (1 - 1 / self.classes)

    def __matmul__(self, vector: Array) -> Array:
        by_class = vector.reshape(-1, self.width)
        return self.base * (by_class - by_class.sum(axis=0) / self.classes).ravel()

    def written_out(self) -> Array:
        xp, dtype = namespace(self), self.base.dtype
        among = centring(self.base.size // self.width, self.classes).astype(dtype)
        return xp.kron(among, xp.diag(self.base[: self.width]))


def centring(logits: int, classes: int) -> np.ndarray:
    """Return `I - 11' / classes`, with a row for each logit."""
    return np.eye(logits) - 1 / classes
