"""What a trainer does around any `torch.optim` optimizer: the schedule, decay, clipping, exchange and checkpoints."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlcore.errors import ConfigError
from rlcore.training.config import TrainerConfig

PREFIX = "optimizer."
_STRUCTURE = "optimizer.structure"
_FORMAT_1_ALIGNMENT = 16  # floats


class _QuickAdam(torch.optim.Adam):
    """Fused Adam that can call its kernel directly: the bookkeeping in `step` is a tenth of a small network's step."""

    # Without torch's wrappers, which import its compiler. That takes as long as a few hundred steps.
    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    state_dict = inspect.unwrap(Optimizer.state_dict)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)

    def step_quickly(self) -> None:
        group, *other_groups = self.param_groups
        if other_groups or self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks:
            self.step()
            return
        weights = group["params"]
        if not self.state:
            self._init_group(group, [], [], [], [], [], [])
        states = [self.state[weight] for weight in weights]
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        settings = {key: group[key] for key in ("lr", "eps", "weight_decay", "amsgrad", "maximize")}
        beta1, beta2 = group["betas"]
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            gradients = [weight.grad for weight in weights]
            torch._fused_adam_(weights, gradients, means, squares, [], steps, beta1=beta1, beta2=beta2, **settings)


def configured_optimizer(parameters: list[nn.Parameter], config: TrainerConfig) -> Optimizer:
    if config.optimizer == "adam":
        # The fused kernel pairs elements by their place in memory.
        can_fuse = parameters[0].device.type in ("cpu", "cuda") and all(
            parameter.is_contiguous() for parameter in parameters
        )
        return _QuickAdam(parameters, config.lr, fused=True) if can_fuse else torch.optim.Adam(parameters, config.lr)
    return {"rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}[config.optimizer](parameters, config.lr)


class OptimizerStep:
    """One optimizer's steps. Each parameter group keeps its own rate, as a multiple of `trainer.lr`."""

    def __init__(self, optimizer: Optimizer, known: list[nn.Parameter], config: TrainerConfig) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ConfigError(f"build_optimizer must return a torch.optim.Optimizer, not a {type(optimizer).__name__}.")
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise ConfigError(
                f"build_optimizer returned {type(optimizer).__name__}, which must compute the loss several times in a "
                "step. A trainer's targets and batches change at every step, so use a first-order optimizer, like Adam."
            )
        self.optimizer, self._config = optimizer, config
        self._step = optimizer.step_quickly if isinstance(optimizer, _QuickAdam) else optimizer.step
        self._multiples = [float(group["lr"]) / config.lr for group in optimizer.param_groups]
        self._parameters = [
            parameter for group in optimizer.param_groups for parameter in group["params"] if parameter.requires_grad
        ]
        if not set(self._parameters) <= set(known):
            raise ConfigError(
                "build_optimizer has parameters that are not in self.modules, so they would be neither checkpointed "
                "nor moved to the device. Return their module from build_extras."
            )
        self._left_out = list(set(known) - set(self._parameters))

    def gradients(self) -> list[Tensor]:
        """One for every parameter, so that all workers exchange the same tensors."""
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in self._parameters]  # type: ignore[misc]

    def step(self, learning_rate: float) -> Tensor:
        """Apply the gradients and clear them. Returns their norm before clipping."""
        self.gradients()
        norm = nn.utils.clip_grad_norm_(self._parameters, self._config.max_grad_norm or torch.inf)
        for group, multiple in zip(self.optimizer.param_groups, self._multiples, strict=True):
            group["lr"] = learning_rate * multiple
            if self._config.weight_decay:  # decoupled, as in AdamW
                for parameter in (parameter for parameter in group["params"] if parameter.requires_grad):
                    parameter.detach().mul_(1 - group["lr"] * self._config.weight_decay)
        self._step()
        for parameter in (*self._parameters, *self._left_out):
            parameter.grad = None
        return norm

    def forget_tiny_moments(self) -> None:
        """An idle weight's moments decay into subnormal floats and stay there, where a CPU is several times slower."""
        for state in self.optimizer.state.values():
            for moment in (
                value for value in state.values() if isinstance(value, Tensor) and value.is_floating_point()
            ):
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def state_dict(self) -> dict[str, Tensor]:
        """The optimizer's tensors by name, and all else that it holds as the bytes of some JSON."""
        tensors: dict[str, Tensor] = {}

        def name_tensor(value: Any) -> dict[str, str]:
            if not isinstance(value, Tensor):
                raise ConfigError(f"The optimizer holds a {type(value).__name__}, which a checkpoint cannot.")
            name = f"{PREFIX}{len(tensors)}"
            tensors[name] = value
            return {"tensor": name}

        structure = json.dumps(self.optimizer.state_dict(), default=name_tensor)
        return tensors | {_STRUCTURE: torch.frombuffer(bytearray(structure.encode()), dtype=torch.uint8)}

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        """The settings that the optimizer was built with stay as they are."""
        own = self.optimizer.state_dict()["param_groups"]
        if _STRUCTURE not in saved:
            return self.optimizer.load_state_dict({"state": self._from_format_1(saved), "param_groups": own})
        loaded = json.loads(
            saved[_STRUCTURE].numpy().tobytes(),
            object_hook=lambda found: saved[found["tensor"]].clone() if found.keys() == {"tensor"} else found,
        )
        if [group["params"] for group in loaded["param_groups"]] != [group["params"] for group in own]:
            raise ConfigError("The saved trainer's optimizer has other parameter groups.")
        groups = [
            theirs | {key: ours[key] for key in self.optimizer.defaults if key in ours}
            for theirs, ours in zip(loaded["param_groups"], own, strict=True)
        ]
        state = {int(key) if key.isdigit() else key: moments for key, moments in loaded["state"].items()}
        self.optimizer.load_state_dict({"state": state, "param_groups": groups})
        self._restore_strides()

    def _restore_strides(self) -> None:
        """A checkpoint's tensors are contiguous, but a fused optimizer needs each moment laid out as its parameter."""
        for parameter in self._parameters:
            state = self.optimizer.state.get(parameter, {})
            for key, moment in state.items():
                if isinstance(moment, Tensor) and moment.shape == parameter.shape and not parameter.is_contiguous():
                    state[key] = torch.empty_like(parameter, dtype=moment.dtype).copy_(moment)

    def _from_format_1(self, saved: Mapping[str, Tensor]) -> dict[int, dict[str, Tensor]]:
        """It kept each kind of moment as one flat tensor, in which every parameter's part was padded."""
        is_adam = f"{PREFIX}mean" in saved
        names = {"mean": "exp_avg", "square": "exp_avg_sq"} if is_adam else {"square": "square_avg"}
        moments = {new: saved[PREFIX + old] for old, new in names.items() if PREFIX + old in saved}
        state, start = {}, 0
        for at, parameter in enumerate(self._parameters if moments else []):
            size = parameter.numel()
            state[at] = {name: flat[start : start + size].view_as(parameter).clone() for name, flat in moments.items()}
            state[at]["step"] = saved[f"{PREFIX}steps"].clone()
            start += size + -size % _FORMAT_1_ALIGNMENT
        return state
