"""Runs that lose parties. `fault_script.py` tries every role in every phase; these are a few of its faults."""

import http.server
import json
import threading

import pytest

from command import SPLITRANGE, outcome, read_result, read_rounds, run_arguments, splitrange
from fault_script import play, settings_for
from splitrange.errors import InputError
from splitrange_orchestrator.results.contributor_log import ContributorLog, Entry
from tools import program

FEDERATED = {"mode": "federated", "model.name": "mlp", "model.width": 8}


@pytest.mark.slow
def test_a_run_that_loses_what_it_needs_goes_back_and_ends_as_an_undisturbed_one(services, tmp_path):
    faults = [
        [2, "training", "split-server", "SIGKILL", 0],
        [3, "uploading", "attacker", "SIGKILL", 0],
        [4, "saving", "everyone", "SIGKILL", 0.01],
    ]
    play(tmp_path, faults, changes := settings_for(faults, 120))
    services.run(tmp_path / "undisturbed", changes)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "undisturbed")
    result = read_result(tmp_path / "run")
    lost = [it["cause"].partition(" ")[0] for it in result["setbacks"]]
    assert (lost, result["absences"]) == (["split-server", result["attacker"]], {})


@pytest.mark.slow
def test_clients_leave_and_rejoin_and_no_sum_is_opened_over_another_roster(tmp_path):
    # The aggregator dies just after a sum without the client was opened, so that round is played again.
    faults = [[2, "training", "client", "SIGKILL", 0], [2, "scoring", "aggregator", "SIGKILL", 0]]
    faults += [[4, "training", "client", "SIGSTOP", 0], [5, "saving", "client", "SIGKILL", 0]]
    events = play(tmp_path, faults, settings_for(faults, 6))
    killed, _, frozen, idle = (it["party"] for it in events if "fault" in it)
    rounds = read_rounds(tmp_path / "run")
    assert [it["opened"] for it in events if "opened" in it].count(2) == 2
    assert (list(rounds[1]["absent"]), rounds[2]["clients"][killed]["averaged"]) == ([killed], True)
    assert "sent no batch for step 1" in rounds[3]["absent"][frozen]
    assert (list(rounds[5]["absent"]), rounds[5]["clients"][idle]["averaged"]) == ([idle], True)
    assert rounds[-1]["absent"] == {}
    assert f"{killed} was away" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_below_the_minimum_nothing_is_opened_and_what_was_sent_still_costs_privacy(tmp_path):
    faults = [[2, "opening", "client", "SIGKILL", 0]]
    private = {"clients.count": 3, "defence.client": "dp", "defence.dp_clip": 1e-3}
    events = play(tmp_path, faults, settings_for(faults, 120) | FEDERATED | private)
    result = read_result(tmp_path / "run")
    assert [it["opened"] for it in events if "opened" in it] == [1, 3, 4]
    assert (result["unaveraged_rounds"], result["privacy"]["uploads"]) == ([2], 4)


SUICIDAL = """
import os
from splitrange.defences.reply import ReplyDefence
class Suicidal(ReplyDefence):
    def end_step(self):
        os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_service_that_always_dies_ends_the_run_with_its_name(tmp_path):
    (file := tmp_path / "suicidal.py").write_text(SUICIDAL)
    command = splitrange(*run_arguments(out := tmp_path / "out", {"defence.reply": f"{file}:Suicidal"}))
    assert command.status == 1
    assert command.err.startswith("Failed: split-server was killed by SIGKILL")
    result = read_result(out)
    assert (result["status"], result["target"], len(result["setbacks"])) == ("failed", None, 3)


def test_the_ledger_forgets_only_a_line_that_was_cut_short(tmp_path):
    first, second = (Entry(round=number, rejoined={}, absent={}, contributors=["client-0"]) for number in (1, 2))
    ContributorLog(tmp_path, "a").add(first)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes() + b'{"round": 2, "rej')
    ContributorLog(tmp_path, "a").add(second)
    assert (ContributorLog(tmp_path, "a").entries, ContributorLog(tmp_path, "b").entries) == ({1: first, 2: second}, {})
    file.write_bytes(b"x" + file.read_bytes())
    with pytest.raises(InputError, match="is damaged"):
        ContributorLog(tmp_path, "a")


@pytest.mark.tools
@pytest.mark.slow
def test_a_disk_that_fills_during_a_checkpoint_loses_nothing(services, tmp_path):
    """The small disk has room for one checkpoint but not for two. After round 3, another program fills it."""
    changes = {"rounds": 9, "checkpoint.seconds": 0, "encryption.fraction": 0}
    (small := tmp_path / "small").mkdir()
    disk = [program("bwrap"), "--dev-bind", "/", "/", "--size", str(2 * 2**20), "--tmpfs", small]
    script = f"""
        "$@" & until grep -qs '"round":3' {small}/run/rounds.jsonl; do sleep 0.02; done
        while kill -0 $!; do cat /dev/zero >> {small}/filler; sleep 0.01; done 2> /dev/null
        cp -r {small}/run {tmp_path}
    """
    saving = [*disk, "bash", "-c", script, "-", SPLITRANGE]
    first = splitrange(*run_arguments(small / "run", changes), "--services", services.file, program=saving)
    assert "A checkpoint could not be written (No space left on device)" in first.out
    assert first.err == "Failed: [Errno 28] No space left on device\n"
    assert "Going on from round 1." in services.command("resume", tmp_path / "run")
    services.run(tmp_path / "undisturbed", changes)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "undisturbed")


@pytest.mark.tools
def test_a_run_ignores_proxies_and_keeps_to_a_cgroups_quota(tmp_path):
    seen = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def handle(self):
            seen.append(self.client_address)

    (limits := tmp_path / "cgroup").mkdir()
    (limits / "cpu.max").write_text("100000 100000\n")
    limited = [program("bwrap"), "--dev-bind", "/", "/", "--bind", limits, "/sys/fs/cgroup", SPLITRANGE]
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        names = ["http_proxy", "https_proxy", "grpc_proxy", "all_proxy"]
        variables = dict.fromkeys([*names, *map(str.upper, names)], f"http://127.0.0.1:{proxy.server_port}")
        variables |= {"no_proxy": "", "NO_PROXY": "", "LOKY_MAX_CPU_COUNT": "64"}
        # An aggregator that inverts is given every core that the run may use.
        changes = FEDERATED | {"inversion.attack": "analytic", "rounds": 1}
        command = splitrange(*run_arguments(out := tmp_path / "out", changes), environment=variables, program=limited)
        proxy.shutdown()
    assert (command.status, seen, read_result(out)["hardware"]["cores"]) == (0, [], 1)
    assert json.loads((out / "logs" / "aggregator.log").read_text().splitlines()[0])["threads"] == 1
