"""What the tests of from_torch share."""

import warnings

import limber
import pytest
import torch
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def without_warnings(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return limber.from_torch(*arguments, **options)


class Unscriptable(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.functions = {"only": function}

    def forward(self, x):
        return self.functions["only"](x)
