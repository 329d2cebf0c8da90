"""The Dockerfile's steps, in a folder that holds only what it copies."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from dockerfile import copy_from_context, stages
from splitrange_services.parties import Role
from splitrange_services.security.certificates import Credentials
from splitrange_services.transport.channels import dial
from tools import ROOT, output_of


def test_what_the_image_copies_builds_a_wheel_with_every_file_of_the_packages(tmp_path):
    for instruction, rest in stages()[0]:
        if instruction == "COPY":
            copy_from_context(rest, tmp_path)
    output_of(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").iterdir()
    packaged = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    folders = [ROOT / name for name in ("src", "protos", "services", "orchestrator")]
    files = [(folder, path) for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert packaged == {path.relative_to(folder).as_posix() for folder, path in files if path.suffix != ".pyc"}


@pytest.fixture
def installed(tmp_path):
    """The build stage, with its two folders moved under `tmp_path`, and torch from pip's own index."""
    prefix, source = tmp_path / "installed", tmp_path / "source"
    source.mkdir()
    path = os.pathsep.join([str(prefix / "bin"), str(Path(sys.base_prefix, "bin")), os.defpath])
    for instruction, rest in stages()[0]:
        if instruction == "COPY":
            copy_from_context(rest, source)
        elif instruction == "RUN":
            step = rest.split(" ", 1)[1] if rest.startswith("--mount") else rest
            step = step.replace("/opt/splitrange", str(prefix)).replace("/source", str(source))
            output_of("sh", "-c", step, cwd=source, env=os.environ | {"PATH": path, "TORCH": "cuda"})
    shutil.rmtree(source)
    yield prefix / "bin"
    shutil.rmtree(prefix)  # several gigabytes


@pytest.mark.image
async def test_the_install_steps_give_a_working_service(tmp_path, installed):
    output_of(installed / "python", "-c", "from splitrange.encryption.cipher import open_cipher; open_cipher('pyfhel')")
    output_of(installed / "splitrange", "certificates", "--out=keys", cwd=tmp_path)
    command = [installed / "splitrange", "serve", "key-service", "--credentials=keys/key-service"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as service:  # noqa: ASYNC220
        try:
            address = json.loads(service.stderr.readline())["address"]
            credentials = Credentials.load(tmp_path / "keys" / "orchestrator", Role.ORCHESTRATOR)
            async with dial("key-service", address, credentials) as channel:
                answer = await HealthStub(channel).Check(HealthCheckRequest(), timeout=60)
        finally:
            service.terminate()
    assert (answer.status, service.returncode) == (HealthCheckResponse.SERVING, 0)
