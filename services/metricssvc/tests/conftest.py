"""The cache and its collectors in the test's own process, on simulated files."""

import json
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from amdcore import documents
from amdcore.cell import Cell
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdgpu_metricssvc import config, sampler
from amdgpu_metricssvc.cache import Cache, Sources
from amdgpu_metricssvc.collectors import containers, exporter, hami, health
from amdgpu_metricssvc.view import View


class Scraper:
    def __init__(self, node, settings, max_age):
        self.node, host = node, Host(node.root)
        chosen = config.parse(documents.parse(json.dumps(settings).encode(), "config.json"))
        self.view = Cell(View(Scanner(host, patience=60).scan()))
        self.sources = Sources(self.view, Cell(chosen), Cell({}), {})
        self.collectors = [exporter.collect, containers.collect, health.collect, hami.collect]
        self.cache = Cache("node-1", self.sources, sampler.Sampler(host), self.collectors, max_age)

    def tell(self, **state):
        self.view.set(replace(self.view.value, **state))

    def scrape(self, pattern=""):
        """The samples whose names hold `pattern`, through Prometheus's own parser."""
        lines = [
            s for s in self.cache.text().decode().split("\n") if pattern in s.partition("{")[0]
        ]
        return [s for f in text_string_to_metric_families("\n".join(lines)) for s in f.samples]

    def values(self, name, *labels):
        found = [sample for sample in self.scrape(name) if sample.name == name]
        return sorted((*(sample.labels[key] for key in labels), sample.value) for sample in found)


@pytest.fixture
def scraper(make_node, monkeypatch):
    monkeypatch.setattr(sampler, "_PATIENCE", 60)
    return lambda node="mi300x-pair", config=None, max_age=0: Scraper(
        make_node(node), config, max_age
    )
