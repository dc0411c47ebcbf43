"""What refits or inspects a finished fit: tests, profiles, residuals, checks."""

from jaxglm.analysis._multiplicity import adjust_p
from jaxglm.analysis._ratio import lr_test
from jaxglm.analysis._score import score_test

__all__ = ["adjust_p", "lr_test", "score_test"]
