import gc
import os

import hypothesis
import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and subprocesses must match them bit for bit
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that was imported


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["RLCORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Charts are plotted but not rendered, which takes a second for each report, unless a test is marked `renders`."""
    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def hasty_evaluator(monkeypatch):
    """For tests of what surrounds a verdict and not of its numbers: the evaluator's networks take only a few steps."""
    monkeypatch.setattr("rlcore.evaluation.nuisance.representation._MOST_STEPS", 8)


@pytest.fixture
def hasty_costs(monkeypatch):
    """A budget's network takes the default number of steps, whatever `run.steps` is. This makes that number small."""
    for name in ("_FEWEST_STEPS", "_FEWEST_SEQUENTIAL_STEPS", "_MOST_STEPS"):
        monkeypatch.setattr(f"rlcore.run.config.from_logs.{name}", 60)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its exit code, output and messages."""
    from rlcore.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run
