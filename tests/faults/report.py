"""The figures of one or more fault runs, as text."""

from collections import Counter
from statistics import median

from tests.faults.checker import AFTERMATH, VIOLATIONS

_EVIDENCE = 3
_STOPS = ("clean restart", "scale down")


def report(runs):
    """`runs` are pairs of a history and its verdict."""
    histories, verdicts = zip(*runs, strict=True)
    per_kill = [repeats for verdict in verdicts for repeats in verdict.repeats_by_kill.values()] or [0]
    lines = [
        _counted("records", Counter(sent.fate for h in histories for sent in h.sent.values())),
        _counted("faults", Counter(fault.kind for h in histories for fault in h.faults)),
        f"clean stops before the first unclean fault: {sum(map(_stops_without_excuse, histories)):,}",
        f"calls: {sum(len(h.calls) for h in histories):,}",
        f"commits: {sum(len(h.commits) for h in histories):,}",
        f"retries: {sum(v.retries for v in verdicts):,}",
        f"retries hastened by a step of the clock: {sum(v.hastened for v in verdicts):,}",
        _counted("repeats after unclean faults", sum((v.repeats for v in verdicts), Counter())),
        f"repeats per kill: median {median(per_kill):.0f}, most {max(per_kill):,}",
    ]
    for name in VIOLATIONS:
        evidence = [item for verdict in verdicts for item in verdict.violations[name]]
        lines += [f"{name}: {len(evidence):,}", *(f"    {item}" for item in evidence[:_EVIDENCE])]
    return "\n".join(lines)


def _counted(name, counts):
    return f"{name}: {counts.total():,} ({', '.join(f'{kind} {n:,}' for kind, n in counts.most_common())})"


def _stops_without_excuse(history):
    unclean = [fault.started for fault in (*history.faults, *history.stalls) if fault.kind in AFTERMATH]
    first = min([*unclean, *history.deaths.values()], default=float("inf"))
    return sum(fault.kind in _STOPS and fault.ended < first for fault in history.faults)
