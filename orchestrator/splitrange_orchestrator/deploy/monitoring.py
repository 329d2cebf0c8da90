"""Prometheus and Grafana, as both kinds of deployment configure them."""

import json
from pathlib import Path

from splitrange_orchestrator.deploy.dashboard import DATA_SOURCE, dashboard
from splitrange_orchestrator.deploy.files import Document, Files, to_yaml

PROMETHEUS_IMAGE, PROMETHEUS_PORT, PROMETHEUS_CONFIG = "prom/prometheus:v3.5.0", 9090, "/etc/prometheus"
GRAFANA_IMAGE, GRAFANA_PORT, GRAFANA_CONFIG = "grafana/grafana:12.1.1", 3000, "/etc/grafana/provisioning"
PROMETHEUS_DATA, GRAFANA_DATA = "/prometheus", "/var/lib/grafana"

# There is no account, so there is no password: whoever can reach the port may look, and change nothing.
GRAFANA_ENVIRONMENT = {
    "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION": "true",
    "GF_AUTH_BASIC_ENABLED": "false",
    "GF_AUTH_DISABLE_LOGIN_FORM": "true",
    "GF_AUTH_ANONYMOUS_ENABLED": "true",
    "GF_AUTH_ANONYMOUS_ORG_ROLE": "Viewer",
    "GF_ANALYTICS_REPORTING_ENABLED": "false",
    "GF_ANALYTICS_CHECK_FOR_UPDATES": "false",
    "GF_PLUGINS_PREINSTALL_DISABLED": "true",
    "GF_DASHBOARDS_MIN_REFRESH_INTERVAL": "2s",
    "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": f"{GRAFANA_CONFIG}/dashboards/splitrange.json",
}

_SCRAPE_INTERVAL = "2s"


def prometheus_arguments(host: str) -> list[str]:
    return [
        f"--config.file={PROMETHEUS_CONFIG}/prometheus.yml",
        f"--storage.tsdb.path={PROMETHEUS_DATA}",
        f"--web.listen-address={host}:{PROMETHEUS_PORT}",
    ]


def prometheus_files(discovery: Document) -> Files:
    config = {
        "global": {"scrape_interval": _SCRAPE_INTERVAL},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "splitrange", **discovery}],
    }
    return {"prometheus.yml": to_yaml(config), "alerts.yml": Path(__file__).with_name("alerts.yml").read_text("utf-8")}


def grafana_files(prometheus_host: str) -> Files:
    data_source = {
        **DATA_SOURCE,
        "name": "Prometheus",
        "access": "proxy",
        "url": f"http://{prometheus_host}:{PROMETHEUS_PORT}",
        "isDefault": True,
        "jsonData": {"timeInterval": _SCRAPE_INTERVAL},
    }
    provider = {"name": "splitrange", "type": "file", "options": {"path": f"{GRAFANA_CONFIG}/dashboards"}}
    return {
        "datasources/prometheus.yml": to_yaml({"apiVersion": 1, "datasources": [data_source]}),
        "dashboards/provider.yml": to_yaml({"apiVersion": 1, "providers": [provider]}),
        "dashboards/splitrange.json": json.dumps(dashboard(), indent=1) + "\n",
    }
