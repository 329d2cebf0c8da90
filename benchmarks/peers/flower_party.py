"""One process of a Flower federation: flower_party.py PORT CLIENTS ROUNDS STEPS BATCH DATA.npz [CLIENT_NUMBER].

It uses Flower's leanest way to run separate processes, with no TLS. The server prints the time at each round's end.
"""

import sys
import time

import numpy as np
import torch
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg
from torch import nn
from torch.nn.functional import cross_entropy

port, clients, rounds, steps, batch = map(int, sys.argv[1:6])
data, address = np.load(sys.argv[6]), f"127.0.0.1:{port}"


def normed(before, after, side, stride=1):
    return nn.Sequential(nn.Conv2d(before, after, side, stride, side // 2, bias=False), nn.BatchNorm2d(after))


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.body = nn.Sequential(normed(before, after, 3, after // before), nn.ReLU(), normed(after, after, 3))
        self.shortcut = nn.Identity() if before == after else normed(before, after, 1, 2)

    def forward(self, maps):
        return (self.body(maps) + self.shortcut(maps)).relu()


widths = [16] * 4 + [32] * 3 + [64] * 3
head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
model = nn.Sequential(normed(3, 16, 3), nn.ReLU(), *map(Block, widths, widths[1:]), *head)
state = model.state_dict()


def weights():
    return [it.numpy() for it in state.values()]


def load(arrays):
    model.load_state_dict(dict(zip(state, map(torch.tensor, arrays), strict=True)))


def examples(part, rows):
    return torch.tensor(data[f"x_{part}"][rows]).permute(0, 3, 1, 2) / 255, torch.tensor(data[f"y_{part}"][rows]).long()


class Client(NumPyClient):
    def __init__(self, number):
        self.images, self.labels = examples("train", slice(number, None, clients))

    def fit(self, parameters, config):
        load(parameters)
        optimiser = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=5e-4)
        for rows in torch.randint(len(self.labels), (steps, batch)):
            optimiser.zero_grad()
            cross_entropy(model(self.images[rows]), self.labels[rows]).backward()
            optimiser.step()
        return weights(), len(self.labels), {}


@torch.no_grad()
def score(number, arrays, config):
    load(arrays)
    loss = cross_entropy(model.eval()(test_images), test_labels).item()
    print(time.time(), flush=True)
    return loss, {}


if sys.argv[7:]:
    torch.set_num_threads(1)
    start_client(server_address=address, client=Client(int(sys.argv[7])).to_client(), insecure=True)
else:
    test_images, test_labels = examples("test", slice(None))
    everyone = {"min_fit_clients": clients, "min_available_clients": clients, "fraction_evaluate": 0}
    strategy = FedAvg(initial_parameters=ndarrays_to_parameters(weights()), evaluate_fn=score, **everyone)
    start_server(server_address=address, config=ServerConfig(num_rounds=rounds), strategy=strategy)
