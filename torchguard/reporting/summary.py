"""Counts events, and points out the nodes that differ from the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

_COMPARED = ("driver", "torch", "cuda", "gpu")


def summarise(events: Iterable[dict[str, Any]]) -> dict[str, Any]:
    # One dictionary look-up an event; all else is worked out from these groups.
    groups: dict[tuple[Any, ...], list[Any]] = {}
    malformed = 0
    for event in events:
        get = event.get
        try:
            key = (event["code"], event["outcome"], get("host"), get("driver"), get("torch"), get("cuda"), get("gpu"))
            count, time = int(get("count", 1)), str(get("time", ""))
            if (group := groups.get(key)) is None:
                groups[key] = [count, time, get("summary")]
            else:
                group[0] += count
                if time > group[1]:
                    group[1:] = time, get("summary")
        except (TypeError, ValueError, OverflowError):
            malformed += 1
    totals: dict[str, Counter[str]] = {"by_code": Counter(), "by_outcome": Counter(), "by_host": Counter()}
    latest: dict[str, dict[str, Any]] = {field: {} for field in _COMPARED}
    summaries = {}
    for (code, outcome, host, *versions), (count, _, summary) in sorted(groups.items(), key=lambda item: item[1][1]):
        host = str(host or "unknown")
        for field, version in zip(_COMPARED, versions):
            if version is not None or host not in latest[field]:
                latest[field][host] = version
        if code:
            summaries[code] = str(summary or "")
            for counter, name in zip(totals.values(), (code, outcome, host)):
                counter[name] += count
    return {
        "events": sum(totals["by_code"].values()),
        "hosts": len(latest["driver"]),
        **{name: dict(counter.most_common()) for name, counter in totals.items()},
        "latest_summary": summaries,
        "odd_nodes": [odd for field in _COMPARED for odd in _odd_nodes(field, latest[field])],
        "damaged_lines": malformed,
    }


def _odd_nodes(field: str, by_host: dict[str, Any]) -> list[dict[str, Any]]:
    """The hosts that differ from a clear majority."""
    (usual, count), *others = Counter(by_host.values()).most_common() or [(None, 0)]
    if count * 2 <= len(by_host):
        return []
    return [
        {
            "field": field,
            "usual": usual,
            "usual_hosts": count,
            "value": value,
            "hosts": sorted(host for host, each in by_host.items() if each == value),
        }
        for value, _ in others
    ]
