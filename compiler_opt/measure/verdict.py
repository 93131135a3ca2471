"""Says in words what a comparison of two builds found."""

from compiler_opt.formats import results
from compiler_opt.measure import counting, tables, timing

# Smaller changes in the count come from as little as another alignment.
_LEAST_CHANGE = 0.0005
_FUNCTIONS_SHOWN = 8
_NO_DIFFERENCE = "no measurable difference"
_PLAIN = ", over the build without a profile"


def instructions_direction(metrics: results.Metrics) -> int:
    """Returns -1 for fewer, 1 for more, and 0 for no measurable difference."""
    change, noise = metrics["instructions_ratio"] - 1, _noise(metrics)
    return (change > noise) - (change < -noise)


def worse_than_plain(metrics: results.Metrics, side: str = "policy") -> list[str]:
    """Warns if a build with a profile does worse than the one without."""
    if "plain_instructions" in metrics:
        change = metrics[f"{side}_instructions"] / metrics["plain_instructions"] - 1
        is_worse, what = change > _noise(metrics), "executes {:.2%} more instructions"
    elif "plain_time_ratio" in metrics:
        change = metrics["plain_time_ratio"] - 1
        is_worse, what = (
            timing.direction(metrics, "plain_time") > 0,
            "takes {:.2%} more time",
        )
    else:
        return []
    return [
        f"this build {what.format(change)} than one without the profile. Use it only "
        "if it is faster, and check that the profile has all of the workload."
    ] * is_worse


def _noise(metrics: results.Metrics) -> float:
    return max(_LEAST_CHANGE, 3 * abs(metrics["control_instructions_ratio"] - 1))


def sentence(metrics: results.Metrics) -> str:
    if not metrics["same_output"]:
        return "The two builds print different things."

    def change(ratio: float, direction: int, less: str, more: str) -> str:
        if not direction:
            return _NO_DIFFERENCE
        return f"{abs(ratio - 1):.2%} {less if direction < 0 else more}"

    time = change(metrics["time_ratio"], timing.direction(metrics), "less", "more")
    if metrics["layouts"] == 1:
        time += ", which does not allow for code layout"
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
    over, control = "rounds", "a copy of the default"
    if metrics["layouts"] > 1:
        over, control = "layouts", "the default in another layout"
    times = {
        "time": [f"CPU seconds, {metrics[over]} {over}", *seconds],
        "control": [f"  {control}", "", ""],
    }
    if "plain_time_ratio" in metrics:
        plain = f"{metrics['plain_seconds']:.4f}"
        times["plain_time"] = [f"CPU seconds{_PLAIN}", plain, seconds[1]]
    for key, cells in times.items():
        bounds = "{:.4f} to {:.4f}".format(*metrics[f"{key}_ratio_interval"])
        rows.append([*cells, f"{metrics[f'{key}_ratio']:.4f}", bounds])
    if "plain_instructions" in metrics:
        counts = [
            f"{metrics[f'{side}_instructions']:,}" for side in ("plain", "policy")
        ]
        ratio = f"{metrics['plain_instructions_ratio']:.4f}"
        rows.append([f"instructions{_PLAIN}", *counts, ratio, ""])
    parts = [tables.aligned(rows), _functions(metrics), _remarks(metrics)]
    return "\n\n".join([*filter(None, parts), f"Verdict. {metrics['verdict']}"])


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
