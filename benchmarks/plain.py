"""The same work as splitrange's, done the usual way in one process, with none of splitrange's code."""

import copy
import time
from itertools import pairwise
from statistics import median

import numpy as np
import tenseal
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.models import vgg11_bn

BATCH = 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _vgg11():
    """torchvision's convolutions, cut after the sixth, and the CIFAR-10 head."""
    features = vgg11_bn(num_classes=10).features
    hidden = [layer for _ in range(2) for layer in (nn.Dropout(), nn.Linear(512, 512), nn.ReLU())]
    return features[:22], nn.Sequential(features[22:], nn.Flatten(), *hidden, nn.Linear(512, 10))


def _generator():
    layers = [nn.Linear(1024, 256 * 8 * 8), nn.Unflatten(1, (256, 8, 8)), nn.BatchNorm2d(256)]
    for before, after in pairwise((256, 256, 128)):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(before, after, 3, 1, 1), nn.BatchNorm2d(after)]
        layers += [nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(128, 3, 3, 1, 1), nn.Tanh(), nn.BatchNorm2d(3, affine=False))


def step_seconds(steps=8):
    """A step of `emgan-cifar10` in float32, on every core or the GPU: no network, encryption or augmentation."""
    (first, server), (_, surrogate) = _vgg11(), _vgg11()
    clients = [copy.deepcopy(first) for _ in range(5)]
    generator, embedding = _generator(), nn.Embedding(10, 512)
    halves = nn.ModuleList([*clients, server, surrogate])
    optimisers = [
        torch.optim.SGD(halves.parameters(), 0.02, momentum=0.9, weight_decay=5e-4),
        torch.optim.Adam([*generator.parameters(), *embedding.parameters()], 2e-4, betas=(0.5, 0.999)),
    ]

    def step():
        began, labels = time.perf_counter(), torch.randint(10, (BATCH,))
        front, back = generator(torch.cat([torch.randn(BATCH, 512), embedding(labels)], 1)).chunk(2)
        query = torch.cat([(front + 0.7 * back.detach()).clamp(-1, 1), back])
        for client, images in zip(clients, [*torch.randn(4, BATCH, 3, 32, 32), query], strict=True):
            cross_entropy(server(client(images)), labels).backward()
        with torch.no_grad():
            activation = clients[-1](query)
        cross_entropy(surrogate(activation), labels).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        labels.cpu()  # waits for a GPU to finish
        return time.perf_counter() - began

    return median([step() for _ in range(steps + 2)][2:])


def ckks_round(values, clients):
    """CPU seconds of all parties and one client's bytes, with the CKKS parameters of NVIDIA FLARE."""
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
    context.global_scale = 2**40
    updates = np.random.default_rng(0).normal(0, 0.01, (clients, values))
    began, sent_bytes = time.process_time(), 0
    for block in np.split(updates, range(4096, values, 4096), axis=1):
        uploads = [tenseal.ckks_vector(context, row.tolist()).serialize() for row in block]
        sent_bytes += len(uploads[0])
        total = tenseal.ckks_vector_from(context, uploads.pop())
        for upload in uploads:
            total.add_(tenseal.ckks_vector_from(context, upload))
        np.testing.assert_allclose(total.decrypt(), block.sum(0), atol=1e-5)
    return time.process_time() - began, sent_bytes


if __name__ == "__main__":
    with torch.device(DEVICE):
        print(step_seconds(8 if DEVICE == "cpu" else 100))
