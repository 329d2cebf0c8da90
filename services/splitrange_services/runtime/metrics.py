"""A party's Prometheus metrics. Every sample says which run and party it is from, whoever scrapes it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.registry import Collector

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 1800)


class Metrics(Collector):
    """`relayed` holds other parties' metrics, by party, to be shown with this one's."""

    def __init__(self, party: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.relayed: dict[str, list[Metric]] = {}
        self._party = party
        self._run = ""
        self._registry = CollectorRegistry()
        self._labelled: list[Counter | Gauge] = []
        ProcessCollector(registry=self._registry)
        self.gauge("party_info", "1 while this party is up.").set(1)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        counter = Counter(f"splitrange_{name}", meaning, labels, registry=self._registry)
        self._labelled += [counter] if labels else []
        return counter

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        gauge = Gauge(f"splitrange_{name}", meaning, labels, registry=self._registry)
        self._labelled += [gauge] if labels else []
        return gauge

    def latency(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"splitrange_{name}", meaning, buckets=_LATENCY_BUCKETS, registry=self._registry)

    def begin_run(self, run: str) -> None:
        for metric in self._labelled:
            metric.clear()
        self._run = run

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for party, its_families in [(self._party, list(self._registry.collect())), *self.relayed.copy().items()]:
            # These labels go last, so that a relayed party cannot speak for another.
            origin = {"run": self._run, "party": party}
            for family in its_families:
                merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                merged.samples += [sample._replace(labels=sample.labels | origin) for sample in family.samples]
        return list(families.values())


class EncryptionClock:
    def __init__(self, metrics: Metrics) -> None:
        self._seconds = metrics.counter("encryption_seconds", "Time spent on ciphertexts.", "operation")

    @contextmanager
    def timing(self, operation: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds.labels(operation).inc(time.perf_counter() - began)
