"""C51 and parametric DQN as one writes them in plain PyTorch, with rlcore's architectures. Each returns its step."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

GAMMA = 0.99


def _mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )


def _loop(
    logs: dict[str, np.ndarray], batch: int, online: nn.Module, loss: Callable[..., Tensor]
) -> Callable[[], float]:
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    features, action, reward, terminal = (
        torch.tensor(logs[name]) for name in ("features", "action", "reward", "terminal")
    )

    def step() -> float:
        rows = torch.randint(len(features) - 1, (batch,))
        value = loss(
            target, features[rows], action[rows], reward[rows].float(), GAMMA * ~terminal[rows], features[rows + 1]
        )
        optimizer.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                slow.copy_(0.98 * slow + 0.02 * fast)
        return value.item()

    return step


def plain_c51(logs: dict[str, np.ndarray], batch: int, width: int, actions: int, atoms: int) -> Callable[[], float]:
    online, support, rows = (
        _mlp(logs["features"].shape[1], width, actions * atoms),
        torch.linspace(-10, 10, atoms),
        torch.arange(batch),
    )

    def loss(
        target: nn.Module, state: Tensor, action: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        with torch.no_grad():
            chosen = (online(following).view(batch, actions, atoms).softmax(2) * support).sum(2).argmax(1)
            mass = target(following).view(batch, actions, atoms).softmax(2)[rows, chosen]
            place = ((reward[:, None] + discount[:, None] * support).clamp(-10, 10) + 10) * (atoms - 1) / 20
            lower = place.floor().clamp(max=atoms - 2)
            projected = torch.zeros_like(mass).scatter_add(1, lower.long(), mass * (lower + 1 - place))
            projected = projected.scatter_add(1, lower.long() + 1, mass * (place - lower))
        return -(projected * online(state).view(batch, actions, atoms).log_softmax(2)[rows, action]).sum(1).mean()

    return _loop(logs, batch, online, loss)


def plain_parametric(
    logs: dict[str, np.ndarray], batch: int, width: int, items: Tensor, item_width: int, candidates: int
) -> Callable[[], float]:
    """Each state is encoded once, but each row's candidates are encoded for that row."""
    item = nn.Sequential(nn.Linear(items.shape[1], item_width), nn.ReLU())
    online = nn.ModuleDict({"state": _mlp(logs["features"].shape[1], width, item_width), "item": item})
    offered = torch.randint(len(items), (batch, candidates))

    def values(network: nn.ModuleDict, state: Tensor, chosen: Tensor) -> Tensor:
        return (network["item"](items[chosen]) @ network["state"](state)[:, :, None])[:, :, 0]

    def loss(
        target: nn.ModuleDict, state: Tensor, action: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tensor:
        with torch.no_grad():
            chosen = offered.gather(1, values(online, following, offered).argmax(1, keepdim=True))
            wanted = reward + discount * values(target, following, chosen)[:, 0]
        return (values(online, state, action[:, None])[:, 0] - wanted).square().mean()

    return _loop(logs, batch, online, loss)
