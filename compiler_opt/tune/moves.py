"""Proposes small changes to a function's plan."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from compiler_opt.formats import tuning_files

# A field of a plan, a key in it, and its new value. None removes the key.
Edit = tuple[str, Any, float | None]
# As PlanTrial.h describes one.
Site = Mapping[str, Any]

_TABLES = ("weights", "priorities", "choices")
_CALLEE_SAVED_COSTS = (0, 10, 25, 50, 100, 150, 200, 400)
_MAX_RANK = 15
# The share of trials that only take entries out of a plan.
_REMOVALS = 0.12
# The share of the trials at a prologue that change a callee-saved register's cost.
_PROLOGUES = 0.3
# The share of trials that take the shifts around a site from a policy's proposal.
_PROPOSALS = 0.2
# The shares of edits that scale a weight, scale a priority and overrule a decision.
SHARES = {"weights": 0.4, "priorities": 0.4, "choices": 0.2}
_MAX_EDITS = 24
# The usual size of an edit, in powers of two.
_STEP = 7


def propose(
    plan: tuning_files.Plan,
    sites: Sequence[Site],
    proposals: Sequence[tuning_files.Plan],
    draw: random.Random,
) -> list[Edit]:
    if plan and (not sites or draw.random() < _REMOVALS):
        removals: list[Edit] = [
            (field, key, None) for field in _TABLES for key in getattr(plan, field)
        ]
        if plan.callee_saved_cost:
            removals.append(("callee_saved_cost", None, None))
        return draw.sample(removals, draw.randint(1, 1 + len(removals) // 8))
    [site] = draw.choices(sites, [site["frequency"] for site in sites])
    if "is_prologue" in site and draw.random() < _PROLOGUES:
        return [("callee_saved_cost", None, draw.choice(_CALLEE_SAVED_COSTS))]
    if proposals and draw.random() < _PROPOSALS:
        other, share = draw.choice(proposals), draw.random()
        return [
            (field, number, getattr(other, field).get(number))
            for number, _ in (*site["owners"], *site["others"])
            if draw.random() < math.sqrt(share)
            for field in ("weights", "priorities")
        ]
    count = round(_MAX_EDITS ** math.sqrt(draw.random()))
    return [_edit(plan, site, draw) for _ in range(count)]


def _edit(plan: tuning_files.Plan, site: Site, draw: random.Random) -> Edit:
    is_owner = not site["others"] or draw.random() < 0.5
    number, turns = draw.choice(site["owners" if is_owner else "others"])
    shares = SHARES | {"choices": SHARES["choices"] * (1 if turns else 1e-9)}
    [field] = draw.choices(list(shares), list(shares.values()))
    if field == "choices":
        # Rank 0 is mostly to evict nothing, which is a choice of another kind.
        rank = draw.randint(1, _MAX_RANK) if draw.random() < 0.7 else 0
        return field, (number, draw.randrange(max(turns, 1))), rank
    # What is moved here should mostly gain on what holds a register here.
    step = round(draw.gauss(0.5 if is_owner else -0.5, 1) * _STEP)
    step = step or draw.choice((-1, 1))
    limit = tuning_files.MAX_SHIFT
    shift = max(-limit, min(limit, getattr(plan, field).get(number, 0) + step))
    return field, number, shift or None


def replacing(plan: tuning_files.Plan, other: tuning_files.Plan) -> list[Edit]:
    """Returns the edits that turn `plan` into `other`."""
    edits: list[Edit] = [
        (field, key, getattr(other, field).get(key))
        for field in _TABLES
        for key in {**getattr(plan, field), **getattr(other, field)}
    ]
    return [*edits, ("callee_saved_cost", None, other.callee_saved_cost)]


def applied(plan: tuning_files.Plan, edits: Sequence[Edit]) -> tuning_files.Plan:
    tables = {field: dict(getattr(plan, field)) for field in _TABLES}
    saved = plan.callee_saved_cost
    for field, key, value in edits:
        if field not in tables:
            saved = int(value or 0)
        elif value is None:
            tables[field].pop(key, None)
        else:
            tables[field][key] = value
    return tuning_files.Plan(**tables, callee_saved_cost=saved)
