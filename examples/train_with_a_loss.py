"""Train an autoencoder whose code does not tell which scanner an image came from.

    python examples/train_with_a_loss.py

Half of the handwritten digits come from a scanner that has half the contrast. The decoder is told
the scanner, so the code can do without it. `dep_loss` matches the two scanners' mean codes, and
`hsic_loss` their whole distributions.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from invarep import leakage
from invarep.torch import dep_loss, hsic_loss

torch.manual_seed(0)
pixels = torch.tensor(load_digits().data).float()
scanner = torch.randint(2, (len(pixels), 1))
X = (pixels / 8 - 1) / (1 + scanner)
train, test = torch.randperm(len(X)).split(1200)

for name, penalty, weight in [("none", dep_loss, 0), ("dep", dep_loss, 1), ("hsic", hsic_loss, 3)]:
    normalise = nn.BatchNorm1d(4, affine=False)  # or shrinking z would lower dep_loss
    encoder = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4), normalise)
    decoder = nn.Sequential(nn.Linear(5, 64), nn.ReLU(), nn.Linear(64, 64))
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
    for _ in range(40):
        for batch in train[torch.randperm(len(train))].split(200):
            z = encoder(X[batch])
            error = nn.functional.mse_loss(decoder(torch.hstack([z, scanner[batch]])), X[batch])
            optimizer.zero_grad()
            (error + weight * penalty(z, scanner[batch])).backward()
            optimizer.step()

    z = encoder.eval()(X[test])
    error = nn.functional.mse_loss(decoder(torch.hstack([z, scanner[test]])), X[test])
    found = leakage(z, sensitive_features=scanner[test])
    print(f"{name:5} squared error {error:.3f}   scanner AUC {found.auc:.3f}")
