"""What the manual's samples meet in place of `splitrange` and `python`: the same, at a tiny size."""

import os
import runpy
import sys
from pathlib import Path

TINY = {
    "rounds": 1,
    "data.test_samples": 20,
    "data.size": 16,
    "train.batch_size": 4,
    "train.steps_per_round": 1,
    "attack.generators": 1,
    "attack.offline_steps": 1,
    "attack.gm_offline_steps": 1,
    "inversion.images": 1,
    "inversion.iterations": 1,
    "inversion.span_steps": 1,
    "inversion.decoder_steps": 1,
    "inversion.decoder_search_steps": 1,
    "audit.minutes": 600,  # so that no machine is too slow to finish
    "audit.cuts": "[1]",  # which an audit tries anyway, beside the settings' own
    "audit.defences": "[]",
    "audit.jobs": 1,
}
# CIFAR-10 is not at hand, and a generator of the paper's size is slow even for a step.
FOR_THE_PAPERS = {
    "data.source": "fashion-sample",
    "data.train_samples": 400,
    "model.width": 4,
    "attack.generator_width": 4,
}


def shrunk(words):
    if words[0] in ("run", "sweep", "audit"):
        changes = TINY | (FOR_THE_PAPERS if words[1:] and words[1].startswith(("emgan-", "activation-")) else {})
        changes |= {"rounds": 2, "train.frozen_rounds": 1, "attack.queries": 8} if "inference-demo" in words else {}
        own = {word.partition("=")[0] for word in words}
        words = [*words, *(f"--set={key}={value}" for key, value in changes.items() if key not in own)]
    if words[0] == "sweep":
        words += ["--jobs=1", *["--shard=0/1000"] * ("--shard" not in words)]  # every row is planned, and one is run
    return words


def splitrange(*words):
    os.execv(command := Path(sys.executable).with_name("splitrange"), [command, *shrunk(words)])


def python(file, *words):
    import splitrange_orchestrator.api as api

    whole = api.run_async
    api.run_async = lambda source, overrides, out=None, **more: whole(source, overrides | TINY, out, **more)
    sys.argv = [file, *words, *["--source=fashion-sample", "--photos=60", "--steps=2"] * file.endswith("make.py")]
    runpy.run_path(file, run_name="__main__")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
