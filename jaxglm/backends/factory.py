"""Builds the back end that a plan names, for rows that are all at hand."""

from jaxglm._plan import Plan
from jaxglm.backends.accelerator import AcceleratorBackend
from jaxglm.backends.cpu.threads import CPUBackend
from jaxglm.backends.placement import Placement
from jaxglm.backends.protocol import ResidentBackend
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood


def resident_backend(
    plan: Plan, rows: Rows, placement: Placement, family: Likelihood
) -> ResidentBackend:
    if plan.backend == "accelerator":
        return AcceleratorBackend(rows, placement.accelerated, plan, family)
    return CPUBackend(rows, placement)
