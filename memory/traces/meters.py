"""Prometheus measures of prompts and summaries. Importing this is slow, so it waits for use."""

import os
from collections import Counter as Tally
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from contextmode.memory.traces.built import Built

_PREFIX = "contextmode_"
_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_TOKENS = (125, 250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000)
_SUMMARY_TOKENS = (25, 50, 100, 200, 400, 800, 1600, 3200, 6400)
_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Meters:
    """Each series is kept by tenant, and shown only to that tenant, without the label."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._tokens = self._histogram("context_tokens", "Tokens in a prompt", _TOKENS)
        self._seconds = self._histogram("context_seconds", "Time to build a prompt", _SECONDS)
        self._summary_tokens = self._histogram(
            "summary_tokens", "Tokens of a rolling summary, each time it is made", _SUMMARY_TOKENS
        )
        self._compressions = self._counter(
            "compressions", "Times that turns were folded into a rolling summary"
        )
        self._omissions = self._counter("omissions", "Items left out of prompts", "slot", "reason")
        self._degraded = self._counter("degraded", "Prompts built without a part", "part")
        self._lost = self._counter("traces_lost", "Traces lost to a slow or failed database")

    def observe(self, batch: Sequence[Built]) -> None:
        for tenant in {built.state.scope.tenant for built in batch}:
            tokens, seconds = self._tokens.labels(tenant), self._seconds.labels(tenant)
            omissions: Tally[tuple[str, str]] = Tally()
            for built in (built for built in batch if built.state.scope.tenant == tenant):
                tokens.observe(built.tokens)
                seconds.observe(built.seconds)
                omissions.update(built.omissions)
                for part in built.degraded:
                    self._degraded.labels(tenant, part).inc()
            for labels, count in omissions.items():
                self._omissions.labels(tenant, *labels).inc(count)

    def count_summary(self, tenant: str, tokens: int) -> None:
        self._compressions.labels(tenant).inc()
        self._summary_tokens.labels(tenant).observe(tokens)

    def count_lost(self, tenant: str, count: int) -> None:
        self._lost.labels(tenant).inc(count)

    def exposition(self, tenant: str, gauges: Mapping[str, tuple[str, float]]) -> str:
        """In Prometheus's text format. `gauges` holds each name's meaning and value."""
        plain = (self._tokens, self._seconds, self._summary_tokens, self._compressions, self._lost)
        for meter in plain:
            meter.labels(tenant)  # a series that starts at zero has a rate from its first prompt
        families = [*self._families(tenant)]
        families += (GaugeMetricFamily(_PREFIX + name, *gauge) for name, gauge in gauges.items())
        return generate_latest(_Collected(families)).decode()

    def _families(self, tenant: str) -> Iterator[Metric]:
        shared = _SHARED_FOLDER in os.environ
        source = MultiProcessCollector(None) if shared else self._registry  # type: ignore[no-untyped-call]
        for family in source.collect():
            if family.name.startswith(_PREFIX):
                family.samples = [
                    sample._replace(
                        labels={k: v for k, v in sample.labels.items() if k != "tenant"}
                    )
                    for sample in family.samples
                    if sample.labels["tenant"] == tenant and not sample.name.endswith("_created")
                ]
                yield family

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(
            _PREFIX + name, meaning, ["tenant"], registry=self._registry, buckets=buckets
        )

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, meaning, ["tenant", *labels], registry=self._registry)


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


_of_process = cache(Meters)


def new_meters() -> Meters:
    """Workers keep their values in a file for each process, which two sets would overwrite."""
    return _of_process() if _SHARED_FOLDER in os.environ else Meters()
