"""Says in words what a comparison of two builds found."""

from compiler_opt.formats import results
from compiler_opt.measure import counting, tables, timing

# Smaller changes in the count come from as little as another alignment.
_LEAST_CHANGE = 0.0005
_FUNCTIONS_SHOWN = 8
_NO_DIFFERENCE = "no measurable difference"


def instructions_direction(metrics: results.Metrics) -> int:
    """Returns -1 for fewer, 1 for more, and 0 for no measurable difference."""
    change = metrics["instructions_ratio"] - 1
    noise = max(_LEAST_CHANGE, 3 * abs(metrics["control_instructions_ratio"] - 1))
    return (change > noise) - (change < -noise)


def time_direction(metrics: results.Metrics) -> int:
    return timing.direction(
        metrics["time_ratio_interval"], metrics["control_ratio_interval"]
    )


def sentence(metrics: results.Metrics) -> str:
    if not metrics["same_output"]:
        return "The two builds print different things."

    def change(ratio: float, direction: int, less: str, more: str) -> str:
        if not direction:
            return _NO_DIFFERENCE
        return f"{abs(ratio - 1):.2%} {less if direction < 0 else more}"

    time = change(metrics["time_ratio"], time_direction(metrics), "less", "more")
    if metrics["uncounted"]:
        return f"CPU time: {time}. Nothing was counted: {metrics['uncounted']}."
    ratio, direction = metrics["instructions_ratio"], instructions_direction(metrics)
    return (
        f"Instructions executed: {change(ratio, direction, 'fewer', 'more')}. "
        f"CPU time: {time}."
    )


def text(metrics: results.Metrics, name: str = "policy") -> str:
    """Returns all that is printed. `name` heads the column of the second build."""
    rows = [["", "default", name, "ratio", "95% interval"]]
    for field in () if metrics["uncounted"] else counting.Count._fields:
        counts = [f"{metrics[f'{side}_{field}']:,}" for side in ("default", "policy")]
        rows.append([field, *counts, f"{metrics[f'{field}_ratio']:.4f}", ""])
    seconds = [f"{metrics[f'{side}_seconds']:.4f}" for side in ("default", "policy")]
    for title, cells, key in (
        (f"CPU seconds, {metrics['rounds']} rounds", seconds, "time"),
        ("  a copy of the default", ["", ""], "control"),
    ):
        bounds = "{:.4f} to {:.4f}".format(*metrics[f"{key}_ratio_interval"])
        rows.append([title, *cells, f"{metrics[f'{key}_ratio']:.4f}", bounds])
    parts = [tables.aligned(rows), _functions(metrics), _remarks(metrics)]
    return "\n\n".join([*filter(None, parts), f"Verdict. {sentence(metrics)}"])


def _functions(metrics: results.Metrics) -> str:
    rows = [["the functions that changed most", "instructions", "ratio", "of all"]]
    for row in metrics["functions"][:_FUNCTIONS_SHOWN]:
        before, after = row["default_instructions"], row["policy_instructions"]
        share = (after - before) / metrics["default_instructions"]
        if abs(share) >= 0.00005:
            ratio = f"{after / before:.3f}" if before else "-"
            name = tables.shortened(row["name"])
            rows.append([name, f"{after - before:+,}", ratio, f"{share:+.2%}"])
    return tables.aligned(rows) if rows[1:] else ""


def _remarks(metrics: results.Metrics) -> str:
    remarks = [tables.plans_remark(metrics)]
    if metrics["prints_nothing"]:
        remarks.append("--run prints nothing, so only its exit status was checked.")
    elif metrics["same_output"]:
        remarks.append("Both builds print the same.")
    return " ".join(filter(None, remarks))
