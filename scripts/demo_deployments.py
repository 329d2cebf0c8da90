"""Write what `splitrange deploy` gives for the demo, as it stands in the repository: demo_deployments.py ROOT."""

import sys
from pathlib import Path

from splitrange_orchestrator.deploy.cluster import ClusterOptions
from splitrange_orchestrator.deploy.compose import ComposeProject, find_checkout
from splitrange_orchestrator.deploy.deployment import Deployment
from splitrange_orchestrator.deploy.files import write_files
from splitrange_orchestrator.deploy.kubernetes import ClusterRun

if __name__ == "__main__":
    root, checkout = Path(sys.argv[1]), find_checkout()
    demo = Deployment.of("demo", [], [], name=None, image=None, cores=1, gpus=0)
    write_files(ComposeProject(demo, out=checkout, checkout=checkout).files(), root)
    write_files(ClusterRun(demo, ClusterOptions(certificates=False)).files(), root / "k8s")
