"""The costs of a run, and the ops to write next."""

from collections import defaultdict
from collections.abc import Iterable

from torch_graft._errors import printable
from torch_graft._tools.table import table

MAX_ADVICE = 10

# For an op that a fused op falls back to, the fused op, for which a plugin should write a kernel.
FUSED_OP_FOR = {
    "aten::_scaled_dot_product_flash_attention_for_cpu": (
        "aten::_scaled_dot_product_fused_attention_overrideable"
    ),
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward": (
        "aten::_scaled_dot_product_fused_attention_overrideable_backward"
    ),
}


def costs(device: str, measured: Iterable[tuple[str, str, int, int, int]]) -> str:
    """`measured` holds op, route, count, nanoseconds and bytes moved."""
    totals: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for op, route, *figures in measured:
        key = printable(op), route
        totals[key] = [sum(pair) for pair in zip(totals[key], figures, strict=True)]
    if not totals:
        return f"\nNo op ran on {device}."
    by_time = sorted(totals.items(), key=lambda item: -item[1][1])
    rows = [[op, route, *_figures(*figures)] for (op, route), figures in by_time]
    for route in dict.fromkeys(route for (_, route), _ in by_time):
        columns = zip(*(figures for (_, r), figures in by_time if r == route), strict=True)
        rows.append(["all", route, *_figures(*map(sum, columns))])
    listing = table([f"op on {device}", "route", "count", "ms", "bytes moved"], rows, 2)

    whole = sum(nanoseconds for _, nanoseconds, _ in totals.values())
    fallbacks = [(op, figures[1]) for (op, route), figures in by_time if route == "fallback"]
    if not fallbacks:
        return f"\n{listing}\n\nNo op fell back to the host."
    advice = [
        [FUSED_OP_FOR.get(op, op), f"{time / whole:.1%}"] for op, time in fallbacks[:MAX_ADVICE]
    ]
    return f"\n{listing}\n\n{table(['write next', 'share of the time'], advice)}"


def _figures(count: int, nanoseconds: int, moved_bytes: int) -> list[str]:
    return [f"{count:,}", f"{nanoseconds / 1e6:,.2f}", f"{moved_bytes:,}"]
