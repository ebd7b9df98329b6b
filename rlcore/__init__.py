"""Learn decision policies from logs, and know whether they are safe to ship.

The public interface is the names below, `rlcore.functional`, `rlcore.testing` and `rlcore.trainers`.
They load on first use, so that the command line starts without importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlcore.batch import Batch, Layout, State
    from rlcore.data.reading.episodic import from_episodes
    from rlcore.errors import ConfigError, DataError, DivergenceError, Error
    from rlcore.evaluation.result import Evaluation
    from rlcore.functional import discounted_returns, generalized_advantages
    from rlcore.networks.bodies import Embed, Network, NetworkConfig
    from rlcore.networks.heads import CategoricalHead, Head, ImplicitQuantileHead, QuantileHead, ValueScale
    from rlcore.networks.q_function import QFunction
    from rlcore.networks.q_network import QNetwork
    from rlcore.networks.regularizer import LogSample, Regularizer, TrainingContext
    from rlcore.policy.export import export_onnx
    from rlcore.policy.policy import Decision, Policy
    from rlcore.policy.saving import save_policy
    from rlcore.run.config.config import Config
    from rlcore.run.evaluate.evaluating import evaluate, evaluate_policy
    from rlcore.run.evaluate.monitoring import monitor
    from rlcore.run.experiment import Experiment, check
    from rlcore.run.fit.observers import Observer
    from rlcore.run.loading import load_policy
    from rlcore.run.sweeping import sweep
    from rlcore.run.training import Run, train
    from rlcore.training.config import TrainerConfig
    from rlcore.training.trainer import Trainer

_MODULES = {
    "batch": ["Batch", "Layout", "State"],
    "data.reading.episodic": ["from_episodes"],
    "errors": ["ConfigError", "DataError", "DivergenceError", "Error"],
    "evaluation.result": ["Evaluation"],
    "functional": ["discounted_returns", "generalized_advantages"],
    "networks.bodies": ["Embed", "Network", "NetworkConfig"],
    "networks.heads": ["CategoricalHead", "Head", "ImplicitQuantileHead", "QuantileHead", "ValueScale"],
    "networks.q_function": ["QFunction"],
    "networks.q_network": ["QNetwork"],
    "networks.regularizer": ["LogSample", "Regularizer", "TrainingContext"],
    "policy.export": ["export_onnx"],
    "policy.policy": ["Decision", "Policy"],
    "policy.saving": ["save_policy"],
    "run.config.config": ["Config"],
    "run.evaluate.evaluating": ["evaluate", "evaluate_policy"],
    "run.evaluate.monitoring": ["monitor"],
    "run.experiment": ["Experiment", "check"],
    "run.loading": ["load_policy"],
    "run.fit.observers": ["Observer"],
    "run.sweeping": ["sweep"],
    "run.training": ["Run", "train"],
    "training.config": ["TrainerConfig"],
    "training.trainer": ["Trainer"],
}
__all__ = [
    "Batch",
    "CategoricalHead",
    "Config",
    "ConfigError",
    "DataError",
    "Decision",
    "DivergenceError",
    "Embed",
    "Error",
    "Evaluation",
    "Experiment",
    "Head",
    "ImplicitQuantileHead",
    "Layout",
    "LogSample",
    "Network",
    "NetworkConfig",
    "Observer",
    "Policy",
    "QFunction",
    "QNetwork",
    "QuantileHead",
    "Regularizer",
    "Run",
    "State",
    "Trainer",
    "TrainerConfig",
    "TrainingContext",
    "ValueScale",
    "check",
    "discounted_returns",
    "evaluate",
    "evaluate_policy",
    "export_onnx",
    "from_episodes",
    "generalized_advantages",
    "load_policy",
    "monitor",
    "save_policy",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("functional", "testing", "trainers"):
        return importlib.import_module(f"rlcore.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"rlcore.{module}"), name)
    raise AttributeError(f"module 'rlcore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
