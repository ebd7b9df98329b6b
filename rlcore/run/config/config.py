"""The whole config: reading it, overriding its keys, and writing it back."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from rlcore.code import plugins
from rlcore.data.config import DataConfig
from rlcore.data.reading.files import is_uri, without_credentials
from rlcore.errors import ConfigError
from rlcore.evaluation.config import EvaluationConfig
from rlcore.networks.bodies import NetworkConfig, network_class
from rlcore.networks.ensemble.config import EnsembleConfig
from rlcore.policy.config import PolicyConfig
from rlcore.run.config.yaml_files import parse_yaml, read_yaml
from rlcore.settings import Duration, Names, Settings
from rlcore.training.config import TrainerConfig
from rlcore.training.trainer import Trainer

_TRAINERS = {
    "dqn": "DQNTrainer",
    "parametric_dqn": "ParametricDQNTrainer",
    "c51": "C51Trainer",
    "qr_dqn": "QRDQNTrainer",
    "iqn": "IQNTrainer",
}
_PATH_KEYS = ("data.path", "data.action_features.path", "data.cache_dir", "run.dir", "run.init_from")
ENSEMBLE_LEARNING = {"lr": 0.01, "tau": 0.1}
_MLP_KEYS = {"hidden", "embedding", "dueling"}
_CLASS_KEYS = ("trainer.type", "network.type", "run.observers", "run.evaluators")

PathText = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
Overrides = Sequence[str] | Mapping[str, Any]


class Default(NamedTuple):
    key: str  # its section, a dot, and its name
    value: Any
    reason: str


def is_built_in_trainer(name: str) -> bool:
    return name in _TRAINERS


def trainer_class(name: str | type) -> type[Trainer]:
    built_in = {short: f"rlcore.trainers:{long}" for short, long in _TRAINERS.items()}
    return plugins.resolve(name, Trainer, built_in, "rlcore.trainers")


class RunConfig(Settings):
    """The `run` section."""

    dir: PathText | None = Field(None, description="The run folder; by default, `runs/` and the config's name.")
    steps: int = Field(
        10_000, ge=1, description="Optimizer steps. For the ensemble, the default follows from the logs."
    )
    max_steps: int | None = Field(
        None,
        ge=1,
        description="The run [doubles its length](learning.md#length) while held-out error still falls, up to this.",
    )
    batch_size: int = Field(512, ge=1, le=2**24, description="Rows in a micro-batch, over all workers.")
    seed: int = Field(0, ge=0, lt=2**63, description="For weights and batches; never for splits.")
    device: str = Field("auto", description="`auto`, `cpu`, `cuda` or `cuda:1`.")
    threads: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="CPU threads; by default one, or [more for a large network](scale.md#threads).",
    )
    jobs: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="[Processes](scale.md#processes) for folds, a sweep's trials and the verdict's models.",
    )
    precision: Literal["fp32", "bf16"] = Field(
        "fp32", description="`bf16` runs the network's body so; targets stay float32."
    )
    compile: bool = Field(False, description="Use `torch.compile`, which needs a C++ compiler. Not for the ensemble.")
    checkpoint_every: int = Field(1000, ge=1, description="Steps between checkpoints.")
    keep_checkpoints: int = Field(3, ge=2, description="How many of the newest stay; at least 2.")
    log_every: int = Field(100, ge=1, description="Steps averaged into a point of the training curves.")
    validate_every: int | None = Field(None, ge=1, description="Steps between validations; by default, a tenth.")
    select: Literal["best", "last"] = Field("best", description="The weights to ship: `best` or `last`.")
    patience: int | None = Field(None, ge=1, description="Stop after this many validations without a better estimate.")
    evaluate: bool = Field(
        True, description="`false` skips value estimates, the verdict and the report, except in a sweep."
    )
    init_from: PathText | None = Field(None, description="An earlier run whose weights to start from.")
    update_labels: bool = Field(
        False, description="With `init_from`, actions and labels follow the new logs; by default true there."
    )
    observers: Names = Field([], description="Listeners, as `./file.py:name`.")
    evaluators: dict[str, str] = Field(
        {}, description="[Scores of the policy](extending.md#evaluators) by tag: `{online/return: ./file.py:name}`."
    )


class ProblemConfig(Settings):
    """The part of a config that says what is being maximised, which is all that an evaluation needs."""

    data: DataConfig = Field(description="The logs, and how to read them.")
    gamma: float = Field(0.99, ge=0, le=1, description="The worth of a reward one step later.")
    time_unit: Duration | None = Field(
        None, description="Discount by `gamma ** (gap / time_unit)`; a number where `order` is one."
    )
    evaluation: EvaluationConfig = Field(EvaluationConfig(), description="What the verdict asks of a policy.")


class Config(ProblemConfig):
    """A whole config. `Config.load` makes one."""

    n_step: int = Field(1, ge=1, le=10_000, description="Logged rewards summed before bootstrapping.")
    trainer: SerializeAsAny[TrainerConfig] = Field(
        {}, validate_default=True, description="The algorithm and its optimizer."
    )  # type: ignore[assignment]
    network: SerializeAsAny[NetworkConfig] = Field({}, validate_default=True, description="The network.")  # type: ignore[assignment]
    policy: PolicyConfig = Field(PolicyConfig(), description="How the policy chooses.")
    run: RunConfig = Field(RunConfig(), description="Length, folder and devices.")

    @field_validator("trainer", mode="before")
    @classmethod
    def _trainer_section(cls, value: Any) -> Any:
        return _typed_section("trainer", value, "dqn", trainer_class)

    @field_validator("network", mode="before")
    @classmethod
    def _network_section(cls, value: Any, info: ValidationInfo) -> Any:
        return network_section(value, is_plain="trainer" in info.data and info.data["trainer"].plain)

    @classmethod
    def load(cls, source: "Config | Mapping[str, Any] | str | os.PathLike[str]", overrides: Overrides = ()) -> Self:
        """From `source`: a file, a dict or another config. `overrides` are `key.path=value` texts, or a dict."""
        if isinstance(source, Config):
            values = _anchored(source._given(), Path.cwd())
        elif isinstance(source, Mapping):
            values = _anchored(source, Path.cwd())
        else:
            values = _anchored(read_yaml(Path(source)), Path(source).absolute().parent)
            if _get(values, "run.dir") is None:
                _set(values, "run.dir", str(Path(source).absolute().parent / "runs" / Path(source).stem))
        for key, value in overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides):
            _set(values, key, value)
        if _get(values, "run.dir") is None:
            _set(values, "run.dir", "runs/default")
        config = cls.parse(_anchored(values, Path.cwd()))
        return config._with_default_values(defaults_from_keys(config))

    def _with_default_values(self, defaults: Iterable[Default]) -> Self:
        """For those of their keys that were left unset."""
        config = self
        for default in defaults:
            section, _, key = default.key.partition(".")
            config = config.replacing(**{section: getattr(config, section).with_defaults(**{key: default.value})})
        return config

    def to_dict(self) -> dict[str, Any]:
        """Every key's value. They are plain, but for tables in memory, which stay as they are."""
        return self._dump(exclude_unset=False)

    def _given(self) -> dict[str, Any]:
        """Only the keys that were set. The others may yet come from a saved run, or follow from the logs."""
        values = self._dump(exclude_unset=True)
        for section in ("trainer", "network", "run"):  # a section may have been changed after it was left unset
            values[section] = getattr(self, section).model_dump(mode="json", exclude_unset=True)
        return values

    def _dump(self, exclude_unset: bool) -> dict[str, Any]:
        tables: Any = {"data": {"path": True, "action_features": {"path"}}}
        values = self.model_dump(mode="json", exclude=tables, exclude_unset=exclude_unset)
        values["data"] = {"path": self.data.path} | values["data"]
        if self.data.action_features:
            values["data"]["action_features"]["path"] = self.data.action_features.path
        return values

    def to_saved(self, keep_table: Callable[[str, Any], str]) -> dict[str, Any]:
        """Plain values without credentials. `keep_table` stores a table in memory, and returns its path."""
        values = self.to_dict()
        for key, name in (("data.path", "logs"), ("data.action_features.path", "catalogue")):
            if (source := _get(values, key)) is not None:
                _set(
                    values,
                    key,
                    list(map(without_credentials, source)) if isinstance(source, list) else keep_table(name, source),
                )
        return values


def defaults_from_keys(config: Config) -> Iterator[Default]:
    """Those that need no logs, and so hold from `Config.load` on."""
    if isinstance(config.network, EnsembleConfig):
        for key, value in ENSEMBLE_LEARNING.items():
            yield Default(f"trainer.{key}", value, "The ensemble's networks are small, and train for few steps.")
        yield Default("data.sparse_lists", True, "The ensemble embeds the labels of a long-tailed list.")
    if config.run.init_from:
        yield Default("run.update_labels", True, "Actions and labels may have come or gone since run.init_from.")
    if config.trainer.plain:
        for key, plain in {
            "trainer.cql_weight": 0.0,
            "trainer.extrapolation_weight": 0.0,
            "run.select": "last",
        }.items():
            yield Default(key, plain, "trainer.plain asks for the textbook algorithm.")


def read_saved(path: Path) -> dict[str, Any]:
    """A run's config as plain values, without importing its trainer."""
    return _anchored(read_yaml(path), path.absolute().parent)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]


def load_problem(path: Path) -> ProblemConfig:
    values = read_saved(path)
    return ProblemConfig.parse({key: values[key] for key in ProblemConfig.model_fields if key in values})


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise ConfigError(
            f"{without_credentials(text)!r} is not an override. Write key.path=value, as in run.steps=500."
        )
    return key, value if key in _PATH_KEYS and value[:1] != "[" and value != "null" else parse_yaml(value, key)


def network_section(value: Any, is_plain: bool) -> Any:
    """Widths or a dueling head without a type describe one MLP, which is also what the textbook has."""
    describes_mlp = isinstance(value, Mapping) and value.keys() & _MLP_KEYS and value.keys() <= {"type", *_MLP_KEYS}
    return _typed_section("network", value, "mlp" if is_plain or describes_mlp else "ensemble", network_class)


def _typed_section(section: str, value: Any, default: str, find: Callable[[Any], type]) -> Any:
    """Validate a section by the config class of the type that it names."""
    if isinstance(value, Settings):
        value = dict(value)
    values = dict(value) if isinstance(value, Mapping) else {"type": value}
    name = values.get("type") or default
    if not isinstance(name, str | type):
        raise ConfigError(f"{section}.type: expected a name or a class, not {name!r}.")
    try:
        cls = find(name)
    except ConfigError as error:
        raise ConfigError(f"{section}.type: {error}") from error.__cause__
    parsed = plugins.config_class(cls).parse(
        values | {"type": name if isinstance(name, str) else plugins.reference_to(cls)}, section
    )
    if not values.get("type"):
        parsed.model_fields_set.discard("type")
    return parsed


def _anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A copy with its relative paths made absolute."""

    def absolute(path: Any) -> Any:
        if isinstance(path, list | tuple):
            return [absolute(item) for item in path]
        if not isinstance(path, str | os.PathLike) or not str(path) or is_uri(str(path)):
            return path
        return os.path.abspath(folder / os.path.expanduser(path))

    def absolute_class(name: Any) -> Any:
        if isinstance(name, list | tuple):
            return [absolute_class(item) for item in name]
        if isinstance(name, Mapping):
            return {tag: absolute_class(item) for tag, item in name.items()}
        file, _, inside = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        return f"{absolute(file)}:{inside}" if file.endswith(".py") else name

    copy = _copied(values)
    for section in ("trainer", "network", "policy", "evaluation", "run"):
        if section in copy and not isinstance(copy[section], dict):
            value = copy.pop(section)
            copy |= {} if value is None else {section: {"type": value} if section in ("trainer", "network") else value}
    for keys, change in ((_PATH_KEYS, absolute), (_CLASS_KEYS, absolute_class)):
        for key in keys:
            if (value := _get(copy, key)) is not None:
                _set(copy, key, change(value))
    return copy


def _copied(value: Any) -> Any:
    if isinstance(value, Settings):  # its unset keys stay unset, but its class says which type it is
        value = {key: item for key, item in value if key in value.model_fields_set or key == "type"}
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return value


def _get(values: Any, key: str) -> Any:
    for part in key.split("."):
        values = values.get(part) if isinstance(values, dict) else None
    return values


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for part in sections:
        if values.get(part) is None:
            values[part] = {}
        if not isinstance(values := values[part], dict):
            raise ConfigError(f"{key}: {part} must be a section of keys and values.")
    values[last] = value
