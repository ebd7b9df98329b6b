"""The commands. Each imports what it needs when it runs, so that --help answers at once."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rlcore
from rlcore.cli import printing
from rlcore.errors import ConfigError

app = typer.Typer(
    help="Learn decision policies from logs, and know whether they are safe to ship.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path, Argument(help="A YAML config.")]
RunDir = Annotated[Path, Argument(help="A run folder.")]
Overrides = Annotated[list[str] | None, Argument(help="Changes to the config, as key.path=value.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Resume = Annotated[bool, Option("--resume", help="Continue from the last checkpoint, if there is one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is in the folder.")]
AllowCode = Annotated[bool, Option("--allow-code", help="Run the Python code of a custom network.")]
Epsilon = Annotated[float | None, Option(help="The share of choices made uniformly, in place of the policy's own.")]
NewActions = Annotated[
    list[str] | None, Option("--new-action", help="A new action to explore too, within epsilon. May be repeated.")
]


def _policy(run: Path, allow_code: bool, epsilon: float | None, new_actions: list[str] | None) -> "rlcore.Policy":
    policy = rlcore.load_policy(run, allow_code=allow_code)
    policy = policy if epsilon is None else policy.with_epsilon(epsilon)
    return policy.with_actions(new_actions) if new_actions else policy


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False, default=str))


@app.command()
def demo(
    overrides: Overrides = None,
    dir: Annotated[Path, Option(help="Where to put the logs, the config and the run.")] = Path("rlcore-demo"),
) -> None:
    """Write logs from a simulator, train, evaluate, and print the true value beside the estimate."""
    from rlcore.demo.run import run_demo

    print(printing.demo(run_demo(dir, overrides or [])))


@app.command()
def init(
    logs: Annotated[str, Argument(help="A file, folder, glob or URI.")],
    out: Annotated[Path | None, Option(help="Write the draft here, rather than print it.")] = None,
    action: Annotated[list[str] | None, Option(help="The action's column. Repeat it for one in several.")] = None,
    reward: Annotated[str | None, Option(help="The reward's column.")] = None,
    episode: Annotated[list[str] | None, Option(help="The column of episode ids. May be repeated.")] = None,
    order: Annotated[list[str] | None, Option(help="The column that orders an episode. May be repeated.")] = None,
) -> None:
    """Draft a commented config from the columns of some logs, and ask what they cannot tell."""
    from rlcore.atomic import write_text
    from rlcore.inspection.draft import draft_config

    if out and out.exists():
        raise ConfigError(f"{out} already exists. Remove it, or choose another --out.")
    given = {"action": action, "reward": None if reward is None else [reward], "episode": episode, "order": order}
    draft = draft_config(logs, out, {role: columns for role, columns in given.items() if columns})
    if out:
        write_text(out, draft.text)
    else:
        print(draft.text, end="")
    print(printing.draft(draft, out), file=sys.stderr)


@app.command()
def check(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Read the logs and say how they were understood, without training."""
    summary = rlcore.check(config, overrides or [])
    if as_json:
        return _print_json(summary)
    print(printing.summary(summary))
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)


@app.command()
def train(
    config: ConfigFile, overrides: Overrides = None, resume: Resume = False, overwrite: Overwrite = False
) -> None:
    """Train, pick the best checkpoint, evaluate it, and write the run folder."""
    run = rlcore.train(config, overrides or [], resume=resume, overwrite=overwrite)
    if printing.is_first_worker():
        print(f"Run folder: {run.dir}", *filter(None, [run.evaluation]), sep="\n")


@app.command()
def evaluate(
    run: RunDir,
    data: Annotated[str | None, Option(help="Other logs, in place of the run's test split.")] = None,
    against: Annotated[Path | None, Option(help="Another run, to beat in place of the logged policy.")] = None,
    against_action: Annotated[str | None, Option(help="Beat this action for everybody, as a control group.")] = None,
    epsilon: Epsilon = None,
    as_json: AsJson = False,
    allow_code: AllowCode = False,
) -> None:
    """Say whether the run's policy beats the logged one, another run's, or a control."""
    evaluation = rlcore.evaluate(
        run, data, against=against, against_action=against_action, epsilon=epsilon, allow_code=allow_code
    )
    if as_json:
        return _print_json(evaluation.to_dict())
    print(printing.evaluation(evaluation))


@app.command()
def monitor(
    run: RunDir,
    data: Annotated[str, Option(help="What the policy has logged since it went live.")],
    overrides: Annotated[list[str] | None, Argument(help="Keys that differ for these logs, as data.key=value.")] = None,
    out: Annotated[Path | None, Option(help="An .html file, for one page of charts.")] = None,
    epsilon: Annotated[float | None, Option(help="The epsilon that it is served with, if not its own.")] = None,
    as_json: AsJson = False,
    allow_code: AllowCode = False,
) -> None:
    """Check a live policy on its own new logs. An alarm exits with 3."""
    found = rlcore.monitor(run, data, overrides or [], epsilon=epsilon, out=out, allow_code=allow_code)
    if as_json:
        _print_json(found.to_dict())
    else:
        print(found)
    raise typer.Exit(3 if found.status == "alarm" else 0)


@app.command()
def predict(
    run: RunDir,
    states: Annotated[str, Argument(help="A file, folder, glob or URI of rows to decide for.")],
    out: Annotated[Path, Option(help="A .parquet, .csv or .jsonl file.")],
    keep: Annotated[list[str] | None, Option(help="A column to carry through, such as an id. May be repeated.")] = None,
    allowed: Annotated[str | None, Option(help="A column that lists the actions to choose among in each row.")] = None,
    sample: Annotated[bool, Option("--sample", help="Draw each action, and write it with its propensity.")] = False,
    seed: Annotated[int | None, Option(help="For --sample; the same one draws the same.")] = None,
    top: Annotated[int | None, Option(help="List this many of the best actions, best first.", metavar="K")] = None,
    epsilon: Epsilon = None,
    new_actions: NewActions = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out, even if it is no prediction.")] = False,
    allow_code: AllowCode = False,
) -> None:
    """Write the policy's choice for each row."""
    from rlcore.policy.files import predict_to_file

    policy = _policy(run, allow_code, epsilon, new_actions)
    rows = predict_to_file(policy, states, out, keep or [], allowed, overwrite, sample, seed, top)
    print(f"Wrote {rows:,} rows to {out}")


@app.command()
def export(
    run: RunDir,
    out: Annotated[Path, Option(help="An .onnx file.")],
    epsilon: Epsilon = None,
    new_actions: NewActions = None,
    allow_code: AllowCode = False,
) -> None:
    """Write the policy, with its feature encoding, as one ONNX file."""
    rlcore.export_onnx(_policy(run, allow_code, epsilon, new_actions), out)
    print(f"Wrote {out}, which agrees with predict under onnxruntime")


@app.command()
def sweep(
    config: ConfigFile,
    grid: Annotated[list[str], Argument(help="The values to try, as key.path=a,b.")],
    jobs: Annotated[
        int | None, Option(help="How many trials to train at once; by default, as the cores allow.")
    ] = None,
    as_json: AsJson = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Train each combination, and pick one on the validation split. Values of run.seed are repeats."""
    from rlcore.run.sweeping import parse_grid

    result = rlcore.sweep(config, parse_grid(grid), resume=resume, overwrite=overwrite, jobs=jobs)
    if as_json:
        return _print_json(result.to_dict())
    print(printing.sweep(result))


@app.command()
def report(
    runs: Annotated[list[Path], Argument(help="One run folder, or several to compare.")],
    out: Annotated[Path | None, Option(help="By default the run's report.html, or ./report.html for several.")] = None,
    allow_code: AllowCode = False,
) -> None:
    """Write one self-contained HTML page."""
    from rlcore.run.evaluate.evaluating import report
    from rlcore.run.folder.reporting import require_report_or_nothing

    is_named_as_a_page = out is not None and out.suffix.lower() in (".html", ".htm")
    out = out or (runs[0] if len(runs) == 1 else Path()) / "report.html"
    if not is_named_as_a_page:
        require_report_or_nothing(out)
    report(runs, out, allow_code)
    print(f"Wrote {out}")


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Remove the prepared logs.")] = False,
    dir: Annotated[str | None, Option(help="A cache other than the default, as in data.cache_dir.")] = None,
) -> None:
    """Show or clear the cache of prepared logs. RLCORE_CACHE moves it."""
    from rlcore.data.store import cache

    folder = cache.cache_folder(dir)
    if clear:
        return print(f"Freed {printing.size(cache.clear(folder))} in {folder}")
    print(printing.cache(folder, [(cache.sources_of(entry), cache.size_of(entry)) for entry in cache.entries(folder)]))
