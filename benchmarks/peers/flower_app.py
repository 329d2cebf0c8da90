"""A Flower app that trains `resnet20`. As a script it is one process of the older kind: flower_app.py ADDRESS [CLIENT].

The variable WORK holds the counts, the data's file, and a file that gets a line at the end of each round.
"""

import json
import os
import sys
from itertools import pairwise, starmap
from pathlib import Path

import grpc
import numpy as np
import torch
from flwr.client import NumPyClient, start_client
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig, start_server
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp
from torch import nn
from torch.nn.functional import cross_entropy

clients, rounds, steps, batch, data_file, rounds_file = json.loads(os.environ["WORK"])
data = np.load(data_file)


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
model = nn.Sequential(normed(3, 16, 3), nn.ReLU(), *starmap(Block, pairwise(widths)), *head)
state = model.state_dict()


def weights():
    return [it.numpy() for it in state.values()]


def load(arrays):
    model.load_state_dict(dict(zip(state, map(torch.tensor, arrays), strict=True)))


def examples(part, rows):
    return torch.tensor(data[f"x_{part}"][rows]).permute(0, 3, 1, 2) / 255, torch.tensor(data[f"y_{part}"][rows]).long()


class Client(NumPyClient):
    def __init__(self, number):
        torch.set_num_threads(1)
        self.images, self.labels = examples("train", slice(number, None, clients))

    def fit(self, parameters, config):
        load(parameters)
        optimiser = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=5e-4)
        for rows in torch.randint(len(self.labels), (steps, batch)):
            optimiser.zero_grad()
            cross_entropy(model(self.images[rows]), self.labels[rows]).backward()
            optimiser.step()
        return weights(), len(self.labels), {}


def server_parts(context=None):
    images, labels = examples("test", slice(None))

    @torch.no_grad()
    def score(number, arrays, config):
        load(arrays)
        loss = cross_entropy(model.eval()(images), labels).item()
        Path(rounds_file).write_text("\n" * number)
        return loss, {}

    everyone = {"min_fit_clients": clients, "min_available_clients": clients, "fraction_evaluate": 0}
    strategy = FedAvg(initial_parameters=ndarrays_to_parameters(weights()), evaluate_fn=score, **everyone)
    return ServerAppComponents(config=ServerConfig(num_rounds=rounds), strategy=strategy)


def client_fn(context):
    return Client(context.node_config["number"]).to_client()


server_app = ServerApp(server_fn=server_parts)
client_app = ClientApp(client_fn=client_fn)

if __name__ == "__main__":
    if sys.argv[2:]:
        # A client would give up if the server were slower to start.
        with grpc.insecure_channel(sys.argv[1], [("grpc.max_reconnect_backoff_ms", 200)]) as channel:
            grpc.channel_ready_future(channel).result()
        start_client(server_address=sys.argv[1], client=Client(int(sys.argv[2])).to_client(), insecure=True)
    else:
        parts = server_parts()
        start_server(server_address=sys.argv[1], config=parts.config, strategy=parts.strategy)
