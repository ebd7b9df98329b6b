"""The one regression behind the tests of logs: a ridge regression, then boosted trees on what that leaves."""

import numpy as np

from rlcore.inspection.variables import Floats, Indices, Variable


def predictions_by_half(inputs: list[Variable], target: Floats, half: Indices) -> Floats:
    """[2, rows]: for every row, the predictions of a model that was fitted on each `half` of the rows."""
    # Imported here, since that takes as long as checking small logs does.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge

    numbers = [np.nan_to_num(variable.numbers) for variable in inputs if variable.numbers is not None]
    linear = np.column_stack([np.zeros(len(target)), *numbers])
    cells = np.column_stack([variable.cell for variable in inputs])

    def fitted_on(rows: np.ndarray) -> Floats:
        predicted = Ridge().fit(linear[rows], target[rows]).predict(linear)
        trees = HistGradientBoostingRegressor(
            learning_rate=0.3, max_iter=60, max_leaf_nodes=16, early_stopping=True, n_iter_no_change=4, random_state=0
        )
        return predicted + trees.fit(cells[rows], (target - predicted)[rows]).predict(cells)

    return np.stack([fitted_on(half == at) for at in (0, 1)])
