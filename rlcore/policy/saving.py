"""A policy as a folder of JSON and safetensors, which can be moved, and loads without unpickling anything."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from rlcore import atomic
from rlcore.batch import Layout, State
from rlcore.data.features.codec import Codec
from rlcore.errors import ConfigError, listing, option
from rlcore.networks.heads import ValueScale
from rlcore.policy.chooser import Chooser
from rlcore.policy.config import PolicyConfig
from rlcore.policy.migrations import migrated
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy, model_of
from rlcore.policy.prices import Multipliers, Prices
from rlcore.policy.recipes import ClassNamer, build, recipe_of

FORMAT_VERSION = 3
_DESCRIPTION, _WEIGHTS, _TRAINED_ON, _CODE = "policy.json", "weights.safetensors", "trained_on.npy", "code"


class _Description(BaseModel):
    format_version: int = FORMAT_VERSION
    codec: Codec
    network: dict[str, Any]  # recipes
    imitator: dict[str, Any] | None
    scale: ValueScale
    bcq_threshold: float
    choice: PolicyConfig
    known_actions: int | None = None
    tariff: Multipliers | None = None
    savings: list[dict[str, Any]] = []  # recipes of the negated costs' Q-functions. Saved keys never change.
    checksums: dict[str, str] = {}  # of the other files. Format 1 has none, and format 2 none of the code
    code_files: list[str] = []
    checksum: str = ""  # of all the above; formats 1 and 2 have none


def save_policy(policy: Policy, folder: str | os.PathLike[str]) -> None:
    """Write `policy` to `folder`, in place of any policy that is there. Other files beside that one stay.

    The code of a custom network goes with it.
    """
    folder = Path(folder)
    if folder.exists() and "codec" not in _saved_description(folder) and (folder.is_file() or any(folder.iterdir())):
        raise ConfigError(f"{folder} holds something other than a policy. Choose a new or empty folder.")
    write_policy(model_of(policy), folder)


def write_policy(model: PolicyModel, folder: Path) -> None:
    """The description moves in first, so its checksums give away a folder that a kill left half replaced."""
    with atomic.scratch_beside(folder / _DESCRIPTION) as fresh:
        fresh.mkdir()
        _write(model, fresh)
        old, new = _own_files(folder), _own_files(fresh)
        for name in new:
            atomic.flush(fresh / name)
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (fresh / name).replace(folder / name)
        _remove(folder, [name for name in old if name not in new])


def remove_policy(folder: Path) -> None:
    atomic.remove_leftovers(folder)
    _remove(folder, _own_files(folder)[::-1])
    atomic.remove_if_empty(folder)


def _remove(folder: Path, names: list[str]) -> None:
    for name in names:
        (folder / name).unlink()
        for parent in Path(name).parents[:-1]:
            atomic.remove_if_empty(folder / parent)


def _saved_description(folder: Path) -> dict[str, Any]:
    """Empty where it is absent or damaged."""
    try:
        return dict(json.loads((folder / _DESCRIPTION).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _own_files(folder: Path) -> list[str]:
    """Those that belong to the policy there, beginning with its description."""
    saved = _saved_description(folder)
    copies = [saved.get(part, {}).get("copy_of_file") for part in ("network", "head")]  # format 1
    listed = {*saved.get("code_files", []), *(Path(copy).name for copy in copies if copy)}
    code = [name for file in folder.rglob("*.py") if (name := file.relative_to(folder).as_posix()) in listed]
    return [name for name in (_DESCRIPTION, _WEIGHTS, _TRAINED_ON) if (folder / name).is_file()] + code


def _write(model: PolicyModel, folder: Path) -> ClassNamer:
    chooser, namer = model.chooser, ClassNamer()
    tensors = chooser.state_dict() | ({} if model.items is None else {"items": model.items})
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    (folder / _WEIGHTS).write_bytes(safetensors.torch.save(copies))
    if model.trained_on is not None:
        np.save(folder / _TRAINED_ON, model.trained_on, allow_pickle=False)
    network, imitator = recipe_of(chooser.network, namer), recipe_of(chooser.imitator, namer)
    savings = recipe_of(chooser.prices.networks, namer) if chooser.prices else []
    for place, source in namer.bundle.files.items():
        (folder / _CODE / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / _CODE / place).write_bytes(source)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    description = _Description(
        codec=model.codec,
        network=network,
        imitator=imitator,
        scale=model.scale,
        bcq_threshold=chooser.bcq_threshold,
        choice=chooser.config,
        known_actions=chooser.known_actions,
        tariff=chooser.prices.multipliers if chooser.prices else None,
        savings=savings,
        checksums={file.relative_to(folder).as_posix(): _content_checksum(file) for file in files},
        code_files=[Path(_CODE, place).as_posix() for place in namer.bundle.files],
    )
    description.checksum = _own_checksum(json.loads(description.model_dump_json()))
    (folder / _DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")
    return namer


def _checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _content_checksum(file: Path) -> str:
    """Version control may change the ends of the lines of code, which changes nothing that it does."""
    if file.suffix != ".py":
        return _checksum(file)
    return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()


def _own_checksum(saved: dict[str, Any]) -> str:
    """Of a description's other values, however its text is laid out."""
    return hashlib.sha256(json.dumps(saved | {"checksum": ""}, sort_keys=True).encode()).hexdigest()


def damage_in(folder: Path) -> str | None:
    """What is wrong with a policy's files, as far as can be told without loading it."""
    saved = _saved_description(folder)
    has_checksum = "checksum" in saved or saved.get("format_version", 1) not in (1, 2)
    if has_checksum and saved.get("checksum") != _own_checksum(saved):
        return f"{_DESCRIPTION} does not match its checksum"
    checksums = saved.get("checksums", {})
    for name in [_DESCRIPTION, _WEIGHTS, *checksums, *saved.get("code_files", [])]:
        if not (folder / name).is_file():
            return f"{name} is missing"
        if name in checksums and _content_checksum(folder / name) != checksums[name]:
            return f"{name} does not match its checksum"
    return None if saved else f"{_DESCRIPTION} cannot be read"


def reloading_fault(model: PolicyModel) -> str | None:
    """A warning, if another process could not load this policy as it is. It is found out by trying."""
    with atomic.writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as folder:
        faults = [f"{name}: {why}" for name, why in _write(model, Path(folder)).faults.items()]
        try:
            if not faults and not torch.allclose(_some_values(read_policy(folder, True)), _some_values(model)):
                faults.append("rebuilt from its constructor's arguments, its network gives other values")
        except Exception as error:  # the user's code may raise anything
            faults.append(str(error).replace(folder, "its copy"))
    if not faults:
        return None
    return (
        f"This policy will not load in another process ({'; '.join(faults)}). Define its classes in a file of their "
        "own and set them up in their constructors, or serve it through rlcore.export_onnx."
    )


def _some_values(model: PolicyModel) -> Tensor:
    layout, actions = model.codec.encoder.layout, model.codec.action_shape
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        features = torch.cat([torch.randn(4, layout.numbers), torch.zeros(4, len(layout.vocabularies))], 1)
        items = torch.zeros(1, actions.width) if isinstance(actions, Layout) else None
        return model.chooser.network.values_for_choosing(
            State(features, items if model.items is None else model.items[:64])
        )


def point_to_runs_within(path: str | os.PathLike[str]) -> str:
    """Advice for one who named a folder of runs, such as a sweep's; empty if it holds no evaluated run."""
    inner = sorted(file.parent.name for file in Path(path).glob("*/evaluation.json"))
    return f"Name a run within it: {listing(inner)}." if inner else ""


def policy_folder(path: str | os.PathLike[str]) -> Path | None:
    """`path` itself or its `policy/`, whichever holds a policy."""
    return next((folder for folder in (Path(path), Path(path, "policy")) if (folder / _DESCRIPTION).exists()), None)


def saved_choice(folder: Path) -> PolicyConfig | None:
    """The `policy` section that a saved policy obeys; None in format 1."""
    saved = _saved_description(folder)
    return PolicyConfig.parse(saved["choice"], "policy") if "choice" in saved else None


def policy_digest(folder: Path) -> str:
    """Of all that decides a saved policy's choices: its description, its weights and catalogue, and its code."""
    files = [folder / name for name in sorted(_own_files(folder)) if name != _TRAINED_ON]
    return hashlib.sha256("".join(map(_checksum, files)).encode()).hexdigest()


def read_policy(path: str | os.PathLike[str], allow_code: bool) -> PolicyModel:
    folder = policy_folder(path)
    if folder is None:
        raise ConfigError(f"There is no policy in {path}. {point_to_runs_within(path)}".rstrip())
    try:
        saved = _saved_description(folder)
        if saved.get("format_version", 0) > FORMAT_VERSION:
            raise ConfigError(
                f"{folder} has format version {saved['format_version']}, which is newer than this rlcore reads "
                f"({FORMAT_VERSION}). Upgrade rlcore."
            )
        if damage := damage_in(folder):
            raise ValueError(f"{damage}. Copy it again, or mend its run with {option('resume')}.")
        is_first_format = saved["format_version"] == 1
        description = _Description.model_validate(migrated(saved))
        tensors = safetensors.torch.load((folder / _WEIGHTS).read_bytes())
        with torch.random.fork_rng(devices=[]), _float32():  # whatever the caller's settings, which stay as they are
            code = folder if is_first_format else folder / _CODE
            recipes = [description.network, description.imitator, description.savings]
            network, imitator, savings = build(recipes, code, allow_code)
        known = description.known_actions
        label_count = known or len(description.codec.labels)
        prices = Prices(description.tariff, savings, label_count) if description.tariff else None
        chooser = Chooser(network, imitator, description.bcq_threshold, description.choice, prices, known)
        items = tensors.pop("items", None)
        chooser.load_state_dict(tensors)
        hashes = (folder.parent if is_first_format and folder.name == "policy" else folder) / _TRAINED_ON
        trained_on = np.load(hashes, allow_pickle=False) if hashes.exists() else None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, safetensors.SafetensorError) as error:
        raise ConfigError(f"The policy in {folder} is damaged or incomplete: {error}") from None
    return PolicyModel(description.codec, items, chooser.eval(), description.scale, trained_on)


@contextmanager
def _float32() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
