"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The outcome of one fit. `Fit.status` holds it as an integer, which compares equal."""

    CONVERGED = 0
    """A maximum, with definite curvature."""
    SEPARATED = 1
    """No finite maximum exists. Diverging coefficients are infinite, the rest at their limits."""
    BOUNDARY = 2
    """The maximum lies on the edge of what the family and link allow."""
    NOT_CONVERGED = 3
    """No maximum was found."""
    INVALID_INPUT = 4
    """A value is not finite or outside its range."""


class Cause(enum.IntEnum):
    """Why a fit failed, as far as the engine can tell."""

    NONE = 0
    UNSETTLED = 1
    """Newton's method did not converge, and the fallback has not been tried."""
    ITERATIONS = 2
    NO_START = 3
    TOO_COARSE = 4
    NOT_IDENTIFIED = 5
    STALLED = 6
    FEW_REPEATS = 7
    OPTIMISER = 8
    FLAGGED = 9
    DISPERSION = 10
    ABSENT_CLASS = 11


class ConvergenceError(RuntimeError):
    """No maximum of the likelihood was found."""


class FitWarning(UserWarning):
    """The maximum is at infinity or on an edge, so some results are limits."""
