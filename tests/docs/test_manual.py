"""Every fenced sample in the README and the guides, page by page and in order, as a reader would try them."""

import inspect
import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from contextlib import suppress
from pkgutil import resolve_name

import numpy as np
import psutil
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from command import PATIENCE_SECONDS
from splitrange.catalogue import KINDS
from splitrange.data.images.csv_listing import list_table
from splitrange_orchestrator.audit.records import OUT_OF_TIME
from tiny import shrunk
from tools import ROOT, output_of, program

pytestmark = pytest.mark.tools

FENCE = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Such a line needs no shell, and takes a fifth of the time on services that are already up.
PLAIN_RUN = re.compile(r"^(splitrange run(?!.*--services)[^$&|>;\n]*\n)", re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if FENCE.search(page.read_text("utf-8"))
]
TINY = shlex.join([sys.executable, "-P", str(ROOT / "tests" / "support" / "tiny.py")])
# There is no container engine, cluster or scheduler here. Their own parsers read the files that a command names.
PRELUDE = rf"""
set -e
splitrange() {{ {TINY} splitrange "$@" || [ "$?$1" = 3audit ]; }}
python() {{ {TINY} python "$@"; }}
scripts/demo() {{ {ROOT}/scripts/demo --set=rounds=1 --set=train.steps_per_round=1 --set=attack.offline_steps=1; }}
scripts/test() {{ [ -x {ROOT}/scripts/test ]; }}
sbatch() {{ SLURM_ARRAY_TASK_ID=0; eval "${{@: -1}}" --dry-run; }}
docker() {{
    case "$1 $2" in
        "compose -f") "$COMPOSE" -f "$3" config --quiet ;;
        compose*) "$COMPOSE" -f {ROOT}/compose.yaml config --quiet ;;
        "build -f") [ -f {ROOT}/"$3" ] ;;
    esac
}}
kubectl() {{
    case "$1 $2" in
        *" -k") "$KUBECTL" kustomize "$3" > /dev/null ;;
        "logs -f" | port-forward* | wait*)
            grep -rq "name: $(grep -oP '(job|service|pod)/\K\S+' <<< "$*")$" first ;;
    esac
}}
"""
NET = """
import torchvision
def build(num_classes):
    return torchvision.models.resnet18(num_classes=num_classes)
"""


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """What the samples suppose that a reader has. The published weights are random ones, in an offline cache."""
    folder, random = tmp_path_factory.mktemp("reader"), np.random.default_rng(0)
    images = random.integers(0, 256, (120, 16, 16, 3), np.uint8)
    np.savez(folder / "mine.npz", x_train=images, y_train=np.arange(120) % 2)
    for number, image in enumerate(images):
        (file := folder / "scans" / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), folder / "tuned.pth")
    (folder / "net.py").write_text(NET)
    (folder / "examples").symlink_to(ROOT / "examples")
    model, commit = folder / "hub" / "models--timm--resnet18.a1_in1k", "0" * 40
    for part in ("refs", f"snapshots/{commit}"):
        (model / part).mkdir(parents=True)
    (model / "refs" / "main").write_text(commit)
    save_file(timm.create_model("resnet18").state_dict(), model / "snapshots" / commit / "model.safetensors")
    return folder


def run_in_bash(script, folder):
    mark = secrets.token_hex(8)
    variables = {"COMPOSE": program("docker-compose"), "KUBECTL": program("kubectl"), "TEST_MARK": mark}
    variables |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "hub")}
    try:
        with (log := folder / "printed.log").open("w") as file:
            options = {"cwd": folder, "env": os.environ | variables, "timeout": 4 * PATIENCE_SECONDS}
            status = subprocess.run(
                ["bash", "-c", PRELUDE + script + "wait"], stdout=file, stderr=file, **options
            ).returncode
        assert status == 0, script + log.read_text()[-3000:]
    finally:
        for process in psutil.process_iter(["environ"]):
            with suppress(psutil.NoSuchProcess):
                if (process.info["environ"] or {}).get("TEST_MARK") == mark:
                    process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_every_sample_works(page, belongings, services, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for it in belongings.iterdir():
        (tmp_path / it.name).symlink_to(it)
    samples = FENCE.findall(page.read_text("utf-8"))
    for place, (language, text) in enumerate(samples):
        named = re.match(r"# (\S+\.\w+)\n", text)
        (file := tmp_path / (named[1] if named else f"sample.{language}")).write_text(text, "utf-8")
        if named:
            assert any(named[1] in later for _, later in samples[place + 1 :]), f"no later sample uses {named[1]}"
        elif language == "csv":
            (tmp_path / "north").mkdir()
            Image.new("L", (8, 8)).save(tmp_path / "north" / "001.png")
            assert len(list_table(file).entries) == 1
        elif language == "yaml":
            output_of("promtool", "check", "config", "--syntax-only", file)
        elif language == "python":
            run_in_bash(f"python {file}\n", tmp_path)
        else:
            assert language == "sh"
            for part in filter(str.strip, PLAIN_RUN.split(text.replace("\\\n", ""))):
                if PLAIN_RUN.fullmatch(part):
                    services.command(*shrunk(shlex.split(part, comments=True)[1:]))
                else:
                    run_in_bash(part, tmp_path)
    audits = [json.loads(file.read_bytes()) for file in tmp_path.rglob("audit.json")]
    assert len(audits) == sum(len(re.findall("splitrange audit(?!.*--dry-run)", text)) for _, text in samples)
    for audit in audits:
        assert OUT_OF_TIME not in json.dumps(audit)
        assert any(theft["stolen"] is not None for it in audit["candidates"] for theft in it["thefts"])
        assert any(cut["reconstruction"] for cut in audit["cuts"])


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("[bd]*/*.md"))], ids=lambda it: str(it.relative_to(ROOT))
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (target, anchor)


def test_the_guide_to_plugins_gives_every_hook_with_its_arguments():
    page = (ROOT / "docs" / "plugins.md").read_text("utf-8")
    documented = {(name, *re.findall(r"(\w+):", rest)) for name, rest in re.findall(r"(?m)^(\w+)\(self(.*)\) ->", page)}
    bases = [resolve_name(base) for kind in KINDS for base in kind.bases]
    hooks = [it for base in bases for name, it in inspect.getmembers(base, inspect.isfunction) if name[0] != "_"]
    real = {(it.__name__, *list(inspect.signature(it).parameters)[1:]) for it in hooks}
    assert documented == real - {("state_dict",), ("load_state_dict", "state")}
