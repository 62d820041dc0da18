"""The figures of one or more fault runs, as text."""

from collections import Counter

from tests.faults.checker import VIOLATIONS

_EVIDENCE = 3


def report(runs):
    """`runs` are pairs of a history and its verdict."""
    histories, verdicts = zip(*runs, strict=True)
    per_kill = sorted(repeats for v in verdicts for repeats in v.repeats_by_quiet_kill.values())
    stalls = [stall.ended - stall.started for h in histories for stall in h.stalls]
    excused, seconds = map(sum, zip(*(v.excuses.seconds() for v in verdicts), strict=True))
    letters = sum((v.letters for v in verdicts), Counter())
    lines = [
        _counted("records", Counter(sent.fate for h in histories for sent in h.sent.values())),
        _counted("faults", Counter(fault.kind for h in histories for fault in h.faults)),
        f"stalls: {len(stalls)}, of {sum(stalls):.0f} s in all",
        f"time under an excuse: {excused:.0f} of {seconds:.0f} s ({excused / (seconds or 1):.0%})",
        f"clean stops that no excuse covers: {sum(v.excuses.stops_without_any() for v in verdicts):,}",
        f"calls: {sum(len(h.calls) for h in histories):,}",
        f"commits: {sum(len(h.commits) for h in histories):,}",
        f"commits that a recovering broker stored late: {sum(v.late_commits for v in verdicts):,}",
        f"retries: {sum(v.retries for v in verdicts):,}",
        f"retries hastened by a step of the clock: {sum(v.hastened for v in verdicts):,}",
        _counted("repeats after unclean faults", sum((v.repeats for v in verdicts), Counter())),
        f"calls of committed records by a former owner: {sum(v.late_calls for v in verdicts):,}",
        f"records that came while their key awaited a retry: {sum(v.order.waited for v in verdicts):,}",
        f"late calls out of order, by a former owner: {sum(v.order.late_calls for v in verdicts):,}",
        f"repeats after each kill in a quiet stretch: {per_kill}",
        f"records by their number of dead letters: {dict(sorted(letters.items()))}",
    ]
    for name in VIOLATIONS:
        evidence = [item for verdict in verdicts for item in verdict.violations[name]]
        lines += [f"{name}: {len(evidence):,}", *(f"    {item}" for item in evidence[:_EVIDENCE])]
    return "\n".join(lines)


def _counted(name, counts):
    return f"{name}: {counts.total():,} ({', '.join(f'{kind} {n:,}' for kind, n in counts.most_common())})"
