"""Users' own classes: shipped with the policy, and watched for edits."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rlcore
from tests.helpers import QUICK, offers, offers_config, write_config

NETWORK = """
import rlcore
from torch import nn

GAIN = 2.0

def doubled(hidden):
    return GAIN * hidden

class Settings(rlcore.NetworkConfig):
    width: int = 8

class Body(rlcore.Network):
    config: Settings

    def __init__(self, config, layout):
        super().__init__(config, layout)
        embed = rlcore.Embed(layout)
        self.layers = nn.Sequential(embed, nn.Linear(embed.width, config.width), Activation())

    def forward(self, features):
        return doubled(self.layers(features))
"""
OWN_FILE = "from torch.nn import Tanh as Activation" + NETWORK
STATE = '{"x": [1.0], "plan": ["plus"], "allowed": [["a", "b"]]}'
TRAIN = f"""
import rlcore
print("training")
run = rlcore.train("config.yaml", {{"network": {{"type": TYPE, "width": 5}}}})
print(run.warnings)
print(run.policy.q_values({STATE}).tolist())
"""
# As IPython runs a cell: in __main__, which has no file, with the text kept in linecache.
NOTEBOOK = """
import linecache
for at, cell in enumerate(CELLS):
    linecache.cache[f"<cell {at}>"] = (len(cell), None, cell.splitlines(True), f"<cell {at}>")
    exec(compile(cell, f"<cell {at}>", "exec"), globals())
"""
LAYOUTS = {
    "own file": {"net.py": OWN_FILE, "go.py": TRAIN.replace("TYPE", '"./net.py:Body"')},
    "script": {"go.py": OWN_FILE + TRAIN.replace("TYPE", "Body")},
    "script with a neighbour": {
        "parts.py": "from torch import nn\nclass Activation(nn.Tanh): ...",
        "go.py": "from parts import Activation" + NETWORK + TRAIN.replace("TYPE", "Body"),
    },
    "package": {
        "mine/__init__.py": "",
        "mine/parts.py": "from torch.nn import Tanh as Activation",
        "mine/net.py": "from .parts import Activation" + NETWORK,
        "go.py": TRAIN.replace("TYPE", '"mine.net:Body"'),
    },
    "notebook": {"go": NOTEBOOK.replace("CELLS", repr([OWN_FILE, TRAIN.replace("TYPE", "Body")]))},
}


def train_apart(files):
    write_config()
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    words = ["go.py"] if "go.py" in files else ["-c", files["go"]]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in files:
        Path(name).unlink()
    return done.stdout.splitlines()[1:]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_custom_network_loads_in_another_process_without_the_script(layout, capsys):
    warnings, expected = train_apart(LAYOUTS[layout])
    before = set(sys.modules), sorted(Path("run").rglob("*"))
    policy = rlcore.load_policy("run", allow_code=True)
    assert warnings == "[]" and capsys.readouterr().out == ""
    assert str(policy.q_values(json.loads(STATE)).tolist()) == expected
    assert not {"parts", "net", "mine"} & (set(sys.modules) - before[0]) and sorted(Path("run").rglob("*")) == before[1]

    rlcore.save_policy(policy, "again")
    later = rlcore.train(
        offers_config(), {"run.steps": 2, "run.evaluate": False, "run.init_from": "run", "run.dir": "later"}
    )
    shutil.rmtree("run")
    assert str(rlcore.load_policy("again", allow_code=True).q_values(json.loads(STATE)).tolist()) == expected
    assert rlcore.load_policy(later, allow_code=True).predict(offers(5)) == later.policy.predict(offers(5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"go": OWN_FILE + TRAIN.replace("TYPE", "Body")}, "is not at hand"),
        ({"go.py": OWN_FILE + "import torch; GAIN = torch.ones(1)" + TRAIN.replace("TYPE", "Body")}, "it uses GAIN"),
    ],
)
def test_or_else_training_says_that_it_will_not(files, why):
    warnings, _ = train_apart(files)
    assert "will not load in another process" in warnings and why in warnings
    with pytest.raises(rlcore.ConfigError, match="only in the process that trained it"):
        rlcore.load_policy("run", allow_code=True)


def test_an_argument_that_cannot_be_saved_is_refused_before_training():
    class Wrapper(rlcore.QFunction):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

    class Mine(rlcore.trainers.DQNTrainer):
        def build_network(self):
            return Wrapper(torch.nn.Linear(2, 3))

    with pytest.raises(rlcore.ConfigError, match="with a Linear among its constructor's arguments"):
        rlcore.train(offers_config(trainer=Mine), QUICK)
    assert not Path("run").exists()


def test_a_network_that_was_altered_after_it_was_made_is_warned_of():
    class Altered(rlcore.trainers.DQNTrainer):
        def build_network(self):
            network = self.new_network()
            network.scale = rlcore.ValueScale(center=100)
            return network

    assert "gives other values" in rlcore.train(offers_config(trainer=Altered), QUICK).warnings[0]


TRAINER = '''
import rlcore
from rlcore.trainers import QRDQNTrainer

BONUS = {constant}
calls = 0

def shaped(target):
    """{docstring}"""
    global calls
    calls += 1
    return target + {helper} + BONUS

class Low(rlcore.QuantileHead):
    def value(self, raw, scale):
        return self.output(raw, scale)[..., :{head}].mean(-1)

class Mine(QRDQNTrainer):
    def build_head(self):
        return Low(size=11)

    def compute_target(self, batch):  # {comment}
        return shaped(super().compute_target(batch)) + {method}
'''


@pytest.mark.slow
@pytest.mark.parametrize("in_a_cell", [False, True])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"method": 1}, "has changed"),
        ({"head": 3}, "code of Low has changed"),
        ({"helper": 1}, "code of shaped has changed"),
        ({"constant": 1}, "code of shaped has changed"),
        ({"comment": "new", "docstring": "New."}, None),
    ],
)
def test_resuming_notices_edits_but_not_comments(in_a_cell, edit, message):
    def trainer(**edit):
        source = TRAINER.format(
            **{"constant": 0, "helper": 0, "head": 11, "method": 0, "comment": "", "docstring": "."} | edit
        )
        if not in_a_cell:
            Path("mine.py").write_text(source)
            return "./mine.py:Mine"
        cell = {"__name__": "cell"}
        exec(source, cell)
        return cell["Mine"]

    rlcore.train(offers_config(trainer=trainer()), QUICK | {"run.steps": 2})
    if message is None:
        assert rlcore.train(offers_config(trainer=trainer(**edit)), QUICK | {"run.steps": 4}, resume=True).policy
        return
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.train(offers_config(trainer=trainer(**edit)), QUICK | {"run.steps": 4}, resume=True)


def test_a_flag_that_the_program_sets_is_no_edit():
    class Fails(rlcore.trainers.DQNTrainer):
        at_step = 7

        def compute_target(self, batch):
            assert self.steps_done != self.at_step
            return super().compute_target(batch)

    settings = QUICK | {"run.checkpoint_every": 5}
    with pytest.raises(AssertionError):
        rlcore.train(offers_config(trainer=Fails), settings)
    Fails.at_step = None
    assert rlcore.train(offers_config(trainer=Fails), settings, resume=True).policy


@pytest.mark.slow
def test_an_edit_that_is_undone_is_not_shipped():
    for name, gain in (("first", "2.0"), ("edited", "3.0"), ("undone", "2.0")):
        Path("net.py").write_text(OWN_FILE.replace("2.0", gain))
        rlcore.train(offers_config(), QUICK | {"network": {"type": "./net.py:Body"}, "run.dir": name})
        assert f"GAIN = {gain}" in Path(name, "policy/code/net.py").read_text()
