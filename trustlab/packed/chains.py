"""Finds the stretches of a torch module that the kernels can compute."""

from collections import Counter
from dataclasses import dataclass, field
from typing import cast

from torch import Tensor, nn

from trustlab.packed.native.layout import Activation, Chain, Layer

_ACTIVATIONS: dict[type, Activation] = {nn.Tanh: "tanh", nn.ReLU: "relu"}


@dataclass
class Stretch:
    """Consecutive modules that are one chain, or a module that is none."""

    modules: list[nn.Module]
    chain: Chain = ()
    parameters: list[Tensor] = field(default_factory=list)
    """In the order that the chain's weights lie."""


def stretches(root: nn.Module) -> dict[nn.Module, list[Stretch]]:
    """For each `Sequential`, and each lone layer, what its forward pass consists of."""
    uses = Counter(id(parameter) for _, parameter in root.named_parameters(remove_duplicate=False))
    found: dict[nn.Module, list[Stretch]] = {}
    taken: set[nn.Module] = set()
    for module in root.modules():  # Parents come before their children.
        if module in taken:
            continue
        if type(module).forward is nn.Sequential.forward and "forward" not in vars(module):
            parts = _group(list(cast(nn.Sequential, module)), uses)
        else:
            parts = _group([module], uses)
        if any(part.chain for part in parts):
            found[module] = parts
            taken.update(inner for part in parts if part.chain for inner in part.modules)
    return found


def _group(modules: list[nn.Module], uses: Counter[int]) -> list[Stretch]:
    parts: list[Stretch] = []
    for module in modules:
        last, layer = parts[-1] if parts and parts[-1].chain else None, _layer(module, uses)
        activation = _ACTIVATIONS.get(type(module)) if _is_plain(module) else None
        if last and activation and not last.chain[-1].activation:
            last.chain = (*last.chain[:-1], last.chain[-1]._replace(activation=activation))
            last.modules.append(module)
        elif last and layer and layer.inputs == last.chain[-1].outputs:
            last.chain += (layer,)
            last.modules.append(module)
            last.parameters += module.parameters()
        else:
            parts.append(
                Stretch([module], (layer,), list(module.parameters())) if layer else Stretch([module])
            )
    return parts


def _layer(module: nn.Module, uses: Counter[int]) -> Layer | None:
    own = dict(module.named_parameters())
    if not _is_plain(module) or not all(
        p.requires_grad and uses[id(p)] == 1 and p.numel() for p in own.values()
    ):
        return None
    if type(module) is nn.Linear and list(own) in (["weight"], ["weight", "bias"]):
        outputs, inputs = module.weight.shape
        return Layer(False, inputs, outputs, biased="bias" in own)
    if (
        type(module) is nn.LayerNorm
        and len(module.normalized_shape) == 1
        and list(own) in ([], ["weight", "bias"])
    ):
        (width,) = module.normalized_shape
        return Layer(True, width, width, biased=bool(own), eps=module.eps)
    return None


def flattens_samples(module: nn.Module) -> bool:
    return type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1) and _is_plain(module)


def _is_plain(module: nn.Module) -> bool:
    """Whether calling it does only what its class says."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return not any(hooks) and "forward" not in vars(module)
