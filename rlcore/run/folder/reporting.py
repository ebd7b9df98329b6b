"""Run folders, gathered for the report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcore.atomic import write_text, writing
from rlcore.errors import ConfigError
from rlcore.evaluation.result import Evaluation
from rlcore.run.config.yaml_files import read_yaml
from rlcore.run.folder.curves import read_scalars
from rlcore.run.folder.folder import RunFolder


def require_report_or_nothing(out: Path, advice: str = "Name an .html file with --out.") -> None:
    if out.is_dir():
        raise ConfigError(f"{out} is a folder. {advice}")
    if out.exists():
        with writing(out), out.open("rb") as file:
            beginning = file.read(1000)
        if beginning and b"<title>Policy report" not in beginning:
            raise ConfigError(f"{out} is not a report, and would be overwritten. {advice}")


def write_report(runs: Sequence[tuple[RunFolder, Evaluation, dict[str, Any]]], out: Path) -> None:
    from rlcore.evaluation.report.page import Entry, render  # matplotlib is slow to import

    paths = [folder.path.resolve() for folder, _, _ in runs]
    shared = os.path.commonpath([path.parent for path in paths])
    entries = [
        Entry(
            os.path.relpath(path, shared),
            evaluation,
            details,
            read_scalars(folder.tensorboard),
            read_yaml(folder.config),
            folder.status().get("warnings", []),
        )
        for path, (folder, evaluation, details) in zip(paths, runs, strict=True)
    ]
    write_text(out, render(entries))
