"""Damaged files are named, never trusted, and mended where they can be."""

import errno
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import rlcore
from tests.helpers import QUICK, ROOT, offers, offers_config, weights, write_config


def half_zeroed(path):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    return rlcore.train(offers_config(), QUICK | {"run.evaluate": True, "run.dir": tmp_path_factory.mktemp("run")})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weights.safetensors", "trained_on.npy", "policy.json"])
def test_a_damaged_policy_is_refused(judged, name):
    half_zeroed(shutil.copytree(judged.dir / "policy", "policy") + f"/{name}")
    with pytest.raises(rlcore.ConfigError, match=f"damaged or incomplete: {name}"):
        rlcore.load_policy("policy")


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved["choice"].update(epsilon=0.9),
        lambda saved: saved["codec"]["actions"]["labels"].reverse(),
        lambda saved: saved.pop("checksum"),
        lambda saved: saved.update(format_version=2),
    ],
)
def test_an_edited_description_is_refused_but_not_one_that_is_only_laid_out_anew(judged, edit):
    file = Path(shutil.copytree(judged.dir / "policy", "policy"), "policy.json")
    saved = json.loads(file.read_text())
    file.write_text(json.dumps(saved, indent=4, sort_keys=True), newline="\r\n")
    assert rlcore.load_policy("policy").predict(offers(5)) == judged.policy.predict(offers(5))
    edit(saved)
    file.write_text(json.dumps(saved))
    with pytest.raises(rlcore.ConfigError, match="policy.json does not match its checksum"):
        rlcore.load_policy("policy")


def test_edited_code_is_refused_but_not_code_with_other_line_ends():
    rlcore.save_policy(rlcore.load_policy(ROOT / "tests/saved/v2/wrapped_policy", allow_code=True), "policy")
    (file,) = Path("policy").rglob("*.py")
    file.write_text(file.read_text(), newline="\r\n")
    assert rlcore.load_policy("policy", allow_code=True).actions == [0, 1]
    file.write_text(file.read_text().replace("0.1", "0.9"))
    with pytest.raises(rlcore.ConfigError, match="bonus.py does not match its checksum"):
        rlcore.load_policy("policy", allow_code=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["policy/weights.safetensors", "evaluation.json", "details.json", "run.json", "config.yaml"]
)
def test_resume_mends_a_damaged_file_and_names_it(judged, name, caplog):
    shutil.copytree(judged.dir, "run")
    half_zeroed(f"run/{name}")
    again = rlcore.train(offers_config(), QUICK | {"run.evaluate": True}, resume=True)
    assert Path(name).name in caplog.text and weights("run") == weights(judged)
    assert again.evaluation == judged.evaluation == rlcore.evaluate("run")


def test_a_zeroed_cache_is_made_again():
    config = offers_config(cache_dir="cache")
    before = rlcore.check(config)
    half_zeroed(next(Path("cache").glob("*/arrays/outcomes.bin")))
    assert rlcore.check(config) == before


def test_a_finished_store_needs_no_lock(monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    before = rlcore.check(offers_config(cache_dir="cache"))
    monkeypatch.setattr("filelock.FileLock.acquire", read_only)
    assert rlcore.check(offers_config(cache_dir="cache")) == before


@pytest.mark.parametrize("is_format_1", [False, True])
def test_without_checkpoints_a_changed_config_is_still_refused(is_format_1):
    rlcore.train(write_config())
    shutil.rmtree("run/checkpoints")
    if is_format_1:
        status = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(json.dumps({key: each for key, each in status.items() if key != "identity"}))
    assert rlcore.train("config.yaml", resume=True).dir.name == "run"
    with pytest.raises(rlcore.ConfigError, match="(?s)gamma was 0.9.*logs has changed"):
        rlcore.train(write_config(logs=offers(seed=1), gamma=0.1), resume=True)


def test_a_released_run_without_checkpoints_is_still_finished():
    shutil.copytree(ROOT / "tests" / "saved" / "v1", "release")
    shutil.rmtree("release/dqn/checkpoints")
    assert rlcore.train("release/dqn/config.yaml", resume=True).evaluation.episodes


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "how"), [({"run.steps": 30}, "resume"), ({"gamma": 0.5}, "overwrite")])
def test_a_kill_at_any_removal_or_rename_can_be_resumed(monkeypatch, changes, how, hasty_evaluator):
    """Once it is killed, a process changes no more files."""
    rlcore.train(write_config(**{"run.dir": "first"}))
    settings, left = changes | {"run.dir": "run"}, [10**6]

    def fatal(function):
        def call(*arguments, **named):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return function(*arguments, **named)

        return call

    def attempt(operations):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("first", "run")
        left[0] = operations
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("unlink", "replace", "rename"):
                patch.setattr(Path, name, fatal(getattr(Path, name)))
            rlcore.train("config.yaml", settings, **{how: True})
        return operations - left[0]

    count, expected = attempt(10**6), weights("run")
    for operations in range(1, count):  # before the first, nothing has changed
        attempt(operations)
        assert weights(rlcore.train("config.yaml", settings, resume=True)) == expected, operations
        assert not list(Path("run").rglob("*.partial"))


@pytest.mark.slow
def test_changed_logs_are_noticed_after_an_interrupted_resume():
    def stop(step, metrics):
        raise KeyboardInterrupt

    rlcore.train(write_config())
    with pytest.raises(KeyboardInterrupt):
        rlcore.train("config.yaml", {"run.steps": 200}, resume=True, observers=[stop])
    write_config(logs=offers(300))
    assert "logs_changed" in [each.code for each in rlcore.evaluate("run").findings]


@pytest.mark.slow
def test_a_sweep_names_no_best_among_what_a_refusal_or_a_full_disk_left(cli, monkeypatch, hasty_evaluator):
    config = write_config()
    assert cli("sweep", config, "trainer.lr=0.001,0.00001")[0] == 0
    code, _, messages = cli("sweep", config, "trainer.lr=0.1,0.001,0.00001", "--resume")
    assert code == 2 and "trainer.lr was" in messages
    assert cli("sweep", config, "trainer.lr=0.001,0.00001,0.05", "--resume")[0] == 0
    assert [each.parent.name for each in Path("run").glob("*/evaluation.json")] == ["trial-002"]

    def fill_up(file):
        if "trial-001" in str(file):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("rlcore.atomic.flush", fill_up)
    code, output, messages = cli("sweep", config, "trainer.lr=0.01,0.1", "--overwrite")
    assert (code, output) == (1, "") and "No space left" in messages
