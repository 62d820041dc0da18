"""Medians, ratios and tables. `results` maps a row's name, then a system's, to a list of rounds."""

from statistics import median

from rich import box
from rich.table import Table

from bench.rows import CEILING, OVERTAKING, RELEASED

RATE = "records_a_second"
COLUMNS = {
    RATE: ("Records/s", ",.0f"),
    "cpu_us_a_record": ("CPU µs/record", ",.1f"),
    "resident_mb": ("Peak MB", ",.0f"),
    "retry_lateness_p99_ms": ("Retry late p99 ms", ",.0f"),
    "latency_p99_ms": ("Latency p99 ms", ",.1f"),
    "first_delivery_s": ("First delivery s", ".2f"),
}


def values(rounds, figure):
    return [figures[figure] for figures in rounds if figures[figure] is not None]


def summary(figures):
    return ", ".join(
        f"{title} {figures[name]:{form}}"
        for name, (title, form) in COLUMNS.items()
        if figures[name] is not None
    )


def ratios(row, results):
    """Siding's median rate over that of the fastest peer."""
    if row.pace or "siding" not in results[row.name]:
        return {}
    own = median(values(results[row.name]["siding"], RATE))
    rates = {
        system: median(values(runs, RATE))
        for system, runs in results.get(row.against or row.name, {}).items()
    }
    peers = sorted(rates.keys() - {"siding", OVERTAKING, RELEASED, CEILING}, key=rates.get)
    return {f"{other} on {row.against or row.name}": own / rates[other] for other in peers[-1:]}


def over_released(row, results):
    """Siding's median over the release's, for each figure that both have."""
    own, released = (results[row.name].get(system, []) for system in ("siding", RELEASED))
    pairs = {name: (values(own, name), values(released, name)) for name in COLUMNS}
    return {
        name: median(new) / median(old) for name, (new, old) in pairs.items() if new and old and median(old)
    }


def table(row, results):
    systems = results[row.name]
    shown = [name for name in COLUMNS if any(values(rounds, name) for rounds in systems.values())]
    caption = "; ".join(f"{ratio:.2f} times {other}" for other, ratio in ratios(row, results).items())
    grid = Table(
        "System",
        title=f"{row.title} ({row.name})",
        caption=caption and f"Siding: {caption}",
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
    )
    for name in shown:
        grid.add_column(COLUMNS[name][0], justify="right")
    for system, rounds in systems.items():
        grid.add_row(system, *(_cell(values(rounds, name), COLUMNS[name][1]) for name in shown))
    if changes := over_released(row, results):
        grid.add_row(
            f"siding/{RELEASED}", *(f"{changes[name]:.2f}" if name in changes else "" for name in shown)
        )
    return grid


def _cell(numbers, form):
    spread = f"\n{min(numbers):{form}}-{max(numbers):{form}}" if len(numbers) > 1 else ""
    return f"{median(numbers):{form}}{spread}" if numbers else ""
