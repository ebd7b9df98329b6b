"""`rlcore.load_policy`."""

import logging
import os

from rlcore.errors import ConfigError, option
from rlcore.networks import bodies
from rlcore.policy.model import PolicyModel
from rlcore.policy.policy import Policy
from rlcore.policy.saving import policy_folder, read_policy

logger = logging.getLogger(__name__)


def load_policy(path: str | os.PathLike[str], *, allow_code: bool = False) -> Policy:
    """The policy of a run. An interrupted run gives that of its newest checkpoint, with a warning.

    Args:
        path: A `Run`, its folder, or its `policy/` folder wherever that was moved.
        allow_code: Run the Python code of a custom network or head.
    """
    model = None if policy_folder(path) else _from_checkpoint(path, allow_code)
    return Policy(model or read_policy(path, allow_code))


def _from_checkpoint(path: str | os.PathLike[str], allow_code: bool) -> PolicyModel | None:
    # Imported here, so that serving a finished policy loads nothing of training.
    from rlcore.run.config.config import Config, is_built_in_trainer, read_saved
    from rlcore.run.config.identity import identity_of, require_same
    from rlcore.run.fit.checkpoints import Checkpoints
    from rlcore.run.fit.deployment import deployable_policy
    from rlcore.run.fit.setup import Setup
    from rlcore.run.folder.folder import RunFolder
    from rlcore.training.workers import Workers

    folder = RunFolder(path)
    if not folder.status():
        return None
    checkpoint = Checkpoints(folder.checkpoints).newest()
    if checkpoint is None:
        raise ConfigError(
            f"There is no policy in {path}, nor a checkpoint. Finish its training with {option('resume')}."
        )
    saved = read_saved(folder.config)
    is_built_in = is_built_in_trainer(saved["trainer"]["type"]) and saved["network"]["type"] in bodies.BUILT_IN
    if not (allow_code or (is_built_in and not saved["run"]["init_from"])):
        raise ConfigError(
            f"{path} was interrupted, and rebuilding its policy from a checkpoint runs the Python code that its config "
            f"names. If you trust where it came from, pass {option('allow_code')}."
        )
    setup = Setup(Config.load(folder.config, {"run.device": "cpu", "run.compile": False}), saved=saved)
    require_same(checkpoint.facts["identity"], identity_of(setup.config, setup.store), setup.config)
    trainer = setup.trainer(Workers())
    trainer.load_state_dict(checkpoint.part("trainer."))
    logger.warning(
        "%s is not finished. This is its policy at step %s, which has no verdict.", path, f"{checkpoint.step:,}"
    )
    return deployable_policy(setup, setup.model(trainer))
