"""Put an eraser between the layers of a trained network, train on through it, and export it.

    python examples/erase_inside_a_network.py

Half of the handwritten digits come from a scanner that has half the contrast. The hidden layer
should keep the digit and lose the scanner.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from invarep import ConceptEraser, leakage
from invarep.torch import as_module

torch.manual_seed(0)
pixels, digit = map(torch.tensor, load_digits(return_X_y=True))
scanner = torch.randint(2, digit.shape)
X = (pixels.float() / 8 - 1) / (1 + scanner[:, None])
train, test = torch.randperm(len(X)).split(1200)


def learn(network, parameters, steps):
    optimizer = torch.optim.Adam(parameters, lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(X[train]), digit[train]).backward()
        optimizer.step()


@torch.no_grad()
def report(name, network):
    accuracy = (network(X[test]).argmax(1) == digit[test]).float().mean()
    found = leakage(network[:-1](X[test]), sensitive_features=scanner[test])
    print(f"{name:10} digit accuracy {accuracy:.3f}   scanner AUC {found.auc:.3f}")


body, head = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 12)), nn.Linear(12, 10)
network = nn.Sequential(body, head)
learn(network, network.parameters(), steps=200)
report("before", network)

# 1,200 rows cannot hold all 12 directions to the default budget, and the head needs them all.
eraser = ConceptEraser(max_leakage=0.65).fit(body(X[train]), sensitive_features=scanner[train])
network = nn.Sequential(body, as_module(eraser), head)
report("erased", network)

learn(network, head.parameters(), steps=50)  # training the body too would outdate the eraser
report("retrained", network)

exported = torch.export.export(network, (X[test],)).module()
torch.testing.assert_close(exported(X[test]), network(X[test]))
