"""What a policy answers for a batch of rows: its choice, its best few actions, or a draw."""

import random
from numbers import Integral

import pyarrow as pa
import torch

from rlcore.data import values
from rlcore.errors import ConfigError
from rlcore.policy.model import PolicyModel
from rlcore.policy.rows import Answer, Rows


def prediction(model: PolicyModel) -> Answer:
    def answer(rows: Rows) -> dict[str, pa.Array]:
        choice = rows.choice(model.chooser)
        return {
            "action": rows.spell(choice.best),
            "actions": rows.actions,
            "q_values": rows.listed(choice.q_values),
            "probabilities": rows.listed(choice.probabilities),
        }

    return answer


def ranking(model: PolicyModel, k: int) -> Answer:
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise ConfigError(f"The number of best actions to list must be a whole number of at least 1, not {k!r:.40}.")
    uniform = model.chooser.configured(epsilon=1)  # over the actions that it may take

    def answer(rows: Rows) -> dict[str, pa.Array]:
        choice = rows.choice(uniform)
        is_ranked = (choice.probabilities > 0) & choice.q_values.isfinite()
        best = choice.scores.masked_fill(~is_ranked, -torch.inf).argsort(dim=1, descending=True, stable=True)
        best = best[:, : min(k, best.shape[1])]
        is_listed = is_ranked.gather(1, best)
        lengths, places = is_listed.sum(1).numpy(), rows.spelling_index.gather(1, best)[is_listed].numpy()
        q_values = pa.array(choice.q_values.gather(1, best)[is_listed].numpy())
        return {
            "actions": values.lists(lengths, rows.spellings.take(places)),
            "q_values": values.lists(lengths, q_values),
        }

    return answer


def sampling(model: PolicyModel, seed: int | None) -> Answer:
    if seed is not None and not -(2**63) <= seed < 2**64:
        raise ConfigError(f"The seed must fit in 64 bits, which {seed} does not.")
    generator = torch.Generator().manual_seed(random.SystemRandom().getrandbits(63) if seed is None else int(seed))

    def answer(rows: Rows) -> dict[str, pa.Array]:
        probabilities = rows.choice(model.chooser).probabilities
        drawn = torch.multinomial(probabilities, 1, generator=generator)
        propensity = (probabilities * (rows.keys == rows.keys.gather(1, drawn))).sum(1).clamp(max=1)
        return {"action": rows.spell(drawn[:, 0]), "propensity": pa.array(propensity.numpy())}

    return answer
