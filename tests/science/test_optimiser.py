import copy

import pytest
import torch

from splitrange.optimisers import Adam, Sgd

PAIRS = {
    "sgd": (
        lambda it: Sgd(it, 0.1, 0.9, 5e-4),
        lambda it: torch.optim.SGD(it, 0.1, 0.9, weight_decay=5e-4, fused=True),
    ),
    "plain": (lambda it: Sgd(it, 0.1, 0, 0), lambda it: torch.optim.SGD(it, 0.1, fused=True)),
    "adam": (
        lambda it: Adam(it, 0.1, (0.5, 0.99), weight_decay=0.1),
        lambda it: torch.optim.Adam(it, 0.1, (0.5, 0.99), weight_decay=0.1, fused=True),
    ),
    "adamw": (
        lambda it: Adam(it, 0.1, weight_decay=0.1, decoupled=True),
        lambda it: torch.optim.AdamW(it, 0.1, weight_decay=0.1, fused=True),
    ),
    "unfused": (lambda it: Adam(it, 0.1, eps=1e-16, fused=False), lambda it: torch.optim.Adam(it, 0.1, eps=1e-16)),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_every_step_is_that_of_torchs_own_class_to_the_bit(kind):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Conv2d(8, 4, 3)).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    our_optimiser, their_optimiser = PAIRS[kind][0](ours.parameters()), PAIRS[kind][1](theirs.parameters())
    for step, images in enumerate(torch.randn(5, 2, 3, 8, 8)):
        for model in (ours, theirs):
            (model[0] if step == 2 else model)(images).square().mean().backward()
        our_optimiser.lr = their_optimiser.param_groups[0]["lr"] = 0.1 / (step + 1)
        our_optimiser.step_and_clear()
        their_optimiser.step()
        their_optimiser.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
