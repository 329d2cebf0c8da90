"""Inverting Gradients by `breaching`: breaching_attack.py CASE.pt FOUND.pt ITERATIONS TV."""

import sys
from types import SimpleNamespace

import breaching
import torch

# The case is a file that the benchmark has just written.
case, (iterations, tv) = torch.load(sys.argv[1], weights_only=False), sys.argv[3:]
torch.set_num_threads(case["threads"])
torch.manual_seed(0)
model, loss, found = case["model"].eval(), torch.nn.CrossEntropyLoss(), []
changes = [f"optim.max_iterations={iterations}", f"regularization.total_variation.scale={tv}"]
attacker = breaching.attacks.prepare_attack(model, loss, breaching.get_attack_config("invertinggradients", changes))
for images, labels in case["batches"]:
    known = SimpleNamespace(shape=images.shape[1:], mean=case["mean"], std=case["deviation"], modality="vision")
    payload = {"parameters": list(model.parameters()), "buffers": list(model.buffers()), "metadata": known}
    gradients = list(torch.autograd.grad(loss(model(images), labels), model.parameters()))
    told = {"num_data_points": len(labels), "labels": labels, "local_hyperparams": None}
    found.append(attacker.reconstruct([payload], [{"gradients": gradients, "buffers": None, "metadata": told}], {})[0])
torch.save([it["data"] for it in found], sys.argv[2])
