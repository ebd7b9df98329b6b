"""The run folder."""

import itertools
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from rlcore import atomic
from rlcore.data.reading.parts import as_table
from rlcore.errors import ConfigError, FolderError, option
from rlcore.evaluation.result import Evaluation
from rlcore.policy.saving import point_to_runs_within, policy_digest, remove_policy
from rlcore.run.config.config import Config
from rlcore.run.config.yaml_files import to_yaml
from rlcore.run.fit.checkpoints import Checkpoints

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
_KEPT_TABLE = "rlcore.kept_table"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy"
        self._inputs = self.path / "inputs"
        self._folds = self.path / "folds"
        self.evaluation = self.path / "evaluation.json"
        self.details = self.path / "details.json"  # what the report shows beside the evaluation
        self.report = self.path / "report.html"
        self.record = self.path / "monitoring.json"  # what the monitor compares later logs with
        self._trained_on = self.path / "trained_on.npy"  # format 1 kept it here, outside the policy
        self._status = self.path / "run.json"

    @property
    def _results(self) -> list[Path]:
        return [self.evaluation, self.details, self.report]

    @property
    def _contents(self) -> list[Path]:
        learned = [self.policy, self._folds, self.checkpoints, self.record, self._trained_on]
        return [*self._results, *learned, self.tensorboard, self.config, self._status]

    def folds_of(self, count: int) -> list[Path]:
        """Where the policies go that judge the folds."""
        return [self._folds / str(at + 1) for at in range(count)]

    def forget_folds(self) -> None:
        for folder in self._folds.glob("[0-9]*/"):
            remove_policy(folder)
        atomic.remove_if_empty(self._folds)

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(path)
        if not folder.status():
            advice = point_to_runs_within(path) or "Give the run.dir of a training."
            raise ConfigError(f"{path} is not a run folder: it has no run.json. {advice}")
        return folder

    def status(self) -> dict[str, Any]:
        """Empty where there is no run."""
        try:
            status = json.loads(self._status.read_bytes())
            version = status["format_version"]
        except (KeyError, TypeError):  # another program's
            return {}
        except (OSError, ValueError):
            is_ours = self.config.exists() and Checkpoints(self.checkpoints).exist()
            return {"finished": False, "damaged": True} if is_ours else {}
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"{self.path} has format version {version}, newer than this rlcore reads. Upgrade rlcore."
            )
        return status

    def set_status(self, **status: Any) -> None:
        self.write_json(self._status, {"format_version": FORMAT_VERSION, **status})

    def require_usable(self, continuing: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"run.dir: {self.path} is a file, not a folder.")
        if self.status():
            if not continuing:
                raise FolderError(
                    f"{self.path} already holds a run. Continue it with {option('resume')}, replace it with "
                    f"{option('overwrite')}, or choose another run.dir."
                )
        elif taken := [path.name for path in self._contents if path.exists()]:
            raise FolderError(
                f"run.dir: {self.path} is not a run, and its {taken[0]} would be overwritten. Choose another."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            with atomic.writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    lock.acquire(timeout=0)
                except Timeout:
                    raise FolderError(
                        f"Another run is using {self.path}. Wait for it, or choose another run.dir."
                    ) from None
                self._tidy()
            yield
        finally:
            lock.release()

    def _tidy(self) -> None:
        """After a process that was killed."""
        for folder in (self.path, self.policy, self.checkpoints, self.tensorboard, self._inputs):
            atomic.remove_leftovers(folder)
        if self.status().get("damaged"):
            logger.warning("%s is damaged or missing, and will be written again.", self._status)
        if self.status().get("replacing"):
            self._forget_everything()

    def has_learned(self) -> bool:
        status = self.status()
        return not status.get("replacing") and (status.get("finished") or Checkpoints(self.checkpoints).exist())

    def begin(self, config: Config, reasons: dict[str, str], fresh: bool) -> None:
        if fresh:
            self._forget_everything()
        # Until it is replaced, the policy stays, and so does what is known of it.
        known = {key: value for key, value in self.status().items() if key != "damaged"}
        self.set_status(**known | {"finished": False})
        self.write_config(config, reasons)

    def write_config(self, config: Config, reasons: dict[str, str]) -> None:
        """It begins with a comment for each key that was left unset, and whose default follows from something else."""
        comments = "".join(f"# {key}: {reason}\n" for key, reason in sorted(reasons.items()))
        atomic.write_text(self.config, comments + to_yaml(config.to_saved(self._keep_table)))

    def _forget_everything(self) -> None:
        """Only what a run wrote. The status comes first, so that what a kill leaves is never resumed."""
        self.set_status(finished=False, replacing=True)
        self.forget_results()
        self.forget_folds()
        remove_policy(self.policy)
        Checkpoints(self.checkpoints).remove()
        atomic.remove(self._trained_on)
        atomic.remove(self.record)
        self.set_status(finished=False)

    def _keep_table(self, name: str, frame: Any) -> str:
        """Logs that came from memory are saved, or the run could be neither repeated nor evaluated."""
        table = as_table(frame)
        places = (self._inputs / f"{name}{f'-{at}' if at else ''}.parquet" for at in itertools.count())
        place = next(place for place in places if not place.exists() or _is_kept_table(place))
        with atomic.replacing(place) as partial, pq.ParquetWriter(partial, table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({_KEPT_TABLE: name})
        return place.relative_to(self.path).as_posix()

    def forget_results(self) -> None:
        """Before the policy is replaced: a verdict must never stand beside a policy that it did not judge."""
        for path in self._results:
            atomic.remove(path)

    def read_evaluation(self) -> Evaluation | None:
        """None unless it is the verdict on the policy that the folder now holds. Format 1 did not say which."""
        if not self.evaluation.exists():
            return None
        try:
            evaluation = Evaluation.from_dict(json.loads(self.evaluation.read_bytes()))
        except (ValueError, KeyError, TypeError):
            logger.warning("%s is damaged, so its verdict is not used.", self.evaluation)
            return None
        details = self.read_details()
        if details is None:
            logger.warning("%s is damaged or missing, so the verdict beside it is not used.", self.details)
            return None
        if details.get("policy", policy_digest(self.policy)) != policy_digest(self.policy):
            logger.warning("The policy in %s has changed, so its saved verdict no longer applies.", self.path)
            return None
        return evaluation

    def read_details(self) -> dict[str, Any] | None:
        return self.read_json(self.details)

    @staticmethod
    def read_json(path: Path) -> dict[str, Any] | None:
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    @staticmethod
    def write_json(path: Path, value: Any) -> None:
        atomic.write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def _is_kept_table(file: Path) -> bool:
    try:
        return _KEPT_TABLE.encode() in (pq.read_metadata(file).metadata or {})
    except (OSError, ValueError):
        return False
