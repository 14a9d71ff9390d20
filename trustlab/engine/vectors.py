"""Networks' weights as one flat vector, which is how monitors, the fused kernel and format 1 keep them."""

import numpy as np
import torch
from torch import Tensor, nn


def _in_order(modules: list[nn.Module]) -> dict[Tensor, bool]:
    """The trained weights, and whether each is transposed in the vector.

    A module's plain linear layers, `[in, out]`, and layer norms come first, each Sequential's together.
    """
    found: dict[Tensor, bool] = {}
    for root in modules:
        uses = [id(each) for _, each in root.named_parameters(remove_duplicate=False)]
        for module in root.modules():
            for layer in module.children() if type(module).forward is nn.Sequential.forward else [module]:
                own = dict(layer.named_parameters())
                linear = type(layer) is nn.Linear and list(own) in (["weight"], ["weight", "bias"])
                norm = type(layer) is nn.LayerNorm and len(own) == 2 and own["weight"].ndim == 1
                hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
                alone = all(p.requires_grad and uses.count(id(p)) == 1 for p in own.values())
                if (linear or norm) and alone and not hooked:
                    found |= {each: each.ndim == 2 for each in own.values()}
        found |= {each: False for each in root.parameters() if each.requires_grad and each not in found}
    return found


def flattened(modules: list[nn.Module]) -> np.ndarray:
    pieces = [(x.T if turned else x).detach().flatten() for x, turned in _in_order(modules).items()]
    return torch.cat(pieces).cpu().numpy()


def unflattened(modules: list[nn.Module], vector: np.ndarray) -> dict[Tensor, Tensor]:
    """For each of their trained weights, its part of the `vector`."""
    order = _in_order(modules)
    pieces = zip(order, torch.tensor(vector).split([each.numel() for each in order]), strict=True)
    return {x: piece.view(x.T.shape).T if order[x] else piece.view(x.shape) for x, piece in pieces}
