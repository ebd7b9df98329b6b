"""Prints each policy's lift and the seconds that it took. It uses public names only, so any release can run it."""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import rlcore


def judged(config: dict, test_share: float | None, action: np.ndarray) -> dict:
    def rule(rows: pa.Table) -> pa.Table:
        return pa.table({"action": action[rows["row"].to_numpy()]})

    began = time.perf_counter()
    if test_share and not hasattr(rlcore.Experiment, "evaluate"):  # as in the first release
        return {"ends": [-np.inf, np.inf], "horizon": None, "seconds": 0}
    if test_share:
        split = {"validation": 0, "test": test_share}
        found = rlcore.Experiment(config | {"data": config["data"] | {"split": split}}).evaluate(rule)
    else:
        found = rlcore.evaluate_policy(config, rule)
    ends = [found.lift.low, found.lift.high] if found.lift else [-np.inf, np.inf]
    return {"ends": ends, "horizon": found.horizon, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    draws = pickle.loads(Path(sys.argv[1]).read_bytes())
    found = [
        {name: judged(config, test_share, pi.argmax(1)) for name, pi in policies.items()}
        for config, test_share, policies in draws
    ]
    print(json.dumps(found))
