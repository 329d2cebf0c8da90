"""Grafana's dashboard. `$run` is a run's id, which has no character that a query would need escaped."""

from collections.abc import Iterator

from splitrange_orchestrator.deploy.files import Document
from splitrange_orchestrator.runner.metrics import RunState

DATA_SOURCE = {"type": "prometheus", "uid": "splitrange"}

_GRID_WIDTH = 24
# As long as Prometheus keeps samples, so that a run's figures stay up after it has ended.
_EVER = "15d"
_ROUND_METHODS = 'method=~"(SplitServer|Aggregator|KeyService)/.*"'


def _of_run(name: str, *matchers: str) -> str:
    selector = ", ".join(['run="$run"', *matchers])
    return f"splitrange_{name}{{{selector}}}"


def _refereed(name: str, *matchers: str) -> str:
    """From the orchestrator alone, so that no client can post a score."""
    return _of_run(name, 'party="orchestrator"', *matchers)


def _ever(series: str) -> str:
    return f"last_over_time({series}[{_EVER}])"


def _last(series: str) -> str:
    """Without that of an orchestrator that has been replaced, whose Pod had another `instance`."""
    starts = _ever(_refereed("run_start_seconds"))
    return f"({_ever(series)} unless on (instance) ({starts} < scalar(max({starts}))))"


def _rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def _with_role(by_client: str) -> str:
    return f"{by_client} * on (client) group_left (role) max by (client, role) ({_last(_refereed('client_info'))})"


def _withheld_share(role: str) -> str:
    members = _last(_refereed("client_info", f'role="{role}"'))

    def replies(*matchers: str) -> str:
        series = _last(_of_run("replies_total", 'party="split-server"', *matchers))
        return f"sum({series} and on (client) {members})"

    return f"""{replies('outcome="withheld"')} / {replies()}"""


def _mean(histogram: str) -> str:
    return f"sum({_of_run(f'{histogram}_sum')}) / sum({_of_run(f'{histogram}_count')})"


def _targets(queries: dict[str, str], **options: bool) -> list[Document]:
    return [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, **options}
        for index, (legend, query) in enumerate(queries.items())
    ]


def _figure(title: str, meaning: str, query: str, colour: str, unit: str = "percentunit", **more: object) -> Document:
    defaults = {"unit": unit, "noValue": "n/a", "color": {"mode": "fixed", "fixedColor": colour}, **more}
    return {
        "type": "stat",
        "title": title,
        "description": meaning,
        "targets": _targets({title: query}, instant=True),
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none", "colorMode": "value"},
    }


def _chart(title: str, unit: str, queries: dict[str, str], **more: object) -> Document:
    colours = {".*(attacker|surrogate).*": "red", "target.*": "blue", "fidelity": "orange", ".*threshold": "text"}
    overrides = [
        {
            "matcher": {"id": "byRegexp", "options": pattern},
            "properties": [{"id": "color", "value": {"mode": "fixed", "fixedColor": colour}}],
        }
        for pattern, colour in colours.items()
    ]
    return {
        "type": "timeseries",
        "title": title,
        "targets": _targets(queries),
        "fieldConfig": {
            "defaults": {"unit": unit, "min": 0, "custom": {"lineWidth": 2}, **more},
            "overrides": overrides,
        },
    }


def _rows() -> Iterator[tuple[int, list[Document]]]:
    """Each row's height, and its panels."""
    states = [{"type": "value", "options": {str(state.value): {"text": state.name.lower()} for state in RunState}}]
    stolen, fidelity, target = map(_refereed, ("attack_accuracy", "attack_fidelity", "target_accuracy"))
    most = f"max({_last(_refereed('theft_balanced_accuracy'))}) or max({_last(stolen)})"
    so_far = "Until the run has completed, this is only the figure so far."
    yield (
        4,
        [
            _figure("Stolen accuracy", f"The surrogate's, and in the end the best of any thief. {so_far}", most, "red"),
            _figure("Fidelity", f"How often surrogate and target agree. {so_far}", _last(fidelity), "orange"),
            _figure("Target accuracy", f"On the test images. {so_far}", _last(target), "blue"),
            _figure("Attacker's replies withheld", "Over the whole run.", _withheld_share("attacker"), "red"),
            _figure("Honest replies withheld", "Over the whole run.", _withheld_share("honest"), "blue"),
            _figure("Run", "Its last known state.", _last(_refereed("run_state")), "text", "none", mappings=states),
        ],
    )

    def rebuilt(title: str, meaning: str, attacker: str, colour: str) -> Document:
        query = _last(_refereed("inversion_psnr", f'attacker="{attacker}"'))
        return _figure(title, f"The mean PSNR of {meaning}. Higher is a worse leak.", query, colour, "dB", decimals=1)

    fraction, upload = _last(_refereed("encrypted_fraction")), _last(_refereed("upload_bytes"))
    yield (
        4,
        [
            rebuilt("Leak, strongest attacker", "images rebuilt by the attacker that got most", "strongest", "red"),
            rebuilt("Leak, naive attacker", "images rebuilt in ignorance of the defence", "naive", "orange"),
            rebuilt("Leak with no defence", "the same images, rebuilt from undefended updates", "undefended", "text"),
            rebuilt("Blind guess", "the average image, which takes no update", "floor", "text"),
            _figure("Encrypted", "The share of an update's weights.", fraction, "blue"),
            _figure("Upload", "One client's last update.", upload, "blue", "decbytes"),
        ],
    )
    scores = {"target accuracy": target, "surrogate accuracy": stolen, "fidelity": fidelity}
    losses = {
        "{{client}} ({{role}})": _with_role(_of_run("loss", 'party=~"split-server|orchestrator"')),
        "dispatch threshold": _of_run("dispatch_threshold", 'party="split-server"'),
    }
    yield (
        9,
        [_chart("Target against surrogate", "percentunit", scores, max=1), _chart("Loss by client", "none", losses)],
    )
    replies = _with_role(f"sum by (client, outcome) ({_of_run('replies_total')})")
    traffic = f"sum by (method, direction) ({_rate(_of_run('rpc_bytes_total', _ROUND_METHODS))})"
    encryption = f"sum by (operation) ({_of_run('encryption_seconds_total')})"
    yield (
        8,
        [
            _chart("Replies by client", "none", {"{{client}} ({{role}}) {{outcome}}": replies}),
            _chart("Traffic", "Bps", {"{{method}} {{direction}}": traffic}),
            _chart("Encryption time so far, all parties", "s", {"{{operation}}": encryption}),
        ],
    )
    latency = {"round": _mean("round_seconds"), "step": _mean("step_seconds"), "reply": _mean("reply_seconds")}
    inverted = {"done": _refereed("inversion_progress")}
    progress = {"finished": _refereed("rounds_finished"), "planned": _refereed("rounds_planned")}
    yield (
        8,
        [
            _chart("Mean latency so far", "s", latency),
            _chart("Services up", "none", {"parties": f"count({_of_run('party_info')})"}, decimals=0),
            _chart("Rounds", "none", progress, decimals=0),
            _chart("Inversion", "percentunit", inverted, max=1),
        ],
    )


def dashboard() -> Document:
    panels: list[Document] = []
    top = 0
    for height, row in _rows():
        width = _GRID_WIDTH // len(row)
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, "datasource": DATA_SOURCE, **panel})
        top += height
    selector = {
        "name": "run",
        "type": "query",
        "datasource": DATA_SOURCE,
        "query": f"query_result(max by (run) ({_ever('splitrange_run_state')}))",
        "regex": '/run="([A-Za-z0-9_-]+)"/',
        "refresh": 2,  # with the time range, so that a new run appears
        "sort": 2,  # descending, so that of one experiment's runs the newest is first
    }
    return {
        "uid": "splitrange",
        "title": "splitrange",
        "schemaVersion": 41,
        "refresh": "2s",
        "time": {"from": "now-5m", "to": "now"},
        "timepicker": {"refresh_intervals": ["2s", "10s", "1m"]},
        "graphTooltip": 1,
        "templating": {"list": [selector]},
        "panels": panels,
    }
