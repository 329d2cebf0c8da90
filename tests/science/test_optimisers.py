import torch
from torch import nn

from splitrange.checkpoint import from_bytes, to_bytes
from splitrange.optimisers import load_optimiser, optimiser_for, take_step
from splitrange.settings.schema import TrainSettings


def test_a_weight_may_get_its_first_gradient_later_than_the_others():
    def trained(make):
        torch.manual_seed(0)
        optimiser = make(layers := nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
        for used in (layers[0], layers, layers):
            used(torch.ones(2)).sum().backward()
            take_step(optimiser)
        return layers.state_dict()

    plain = trained(lambda it: torch.optim.SGD(it.parameters(), 0.02, 0.9, weight_decay=5e-4))
    torch.testing.assert_close(trained(lambda it: optimiser_for(it, TrainSettings())), plain)


def test_a_half_with_no_weights_has_an_optimiser_that_can_be_saved():
    optimiser = optimiser_for(nn.Flatten(), TrainSettings())
    take_step(optimiser, 0.1)
    load_optimiser(optimiser, from_bytes(to_bytes(optimiser.state_dict())))
    assert optimiser.state == {}
