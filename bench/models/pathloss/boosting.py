"""The peer: scikit-learn's gradient boosting on the 60 mean delays."""

from typing import Any

import numpy as np

from reference.models.pathloss.users import Split
from runtime.models.pathloss.features import mean_delays
from runtime.models.pathloss.rays import Rays

TREES = 500


class Boosting:
    """It learns from the predictor's users. The validation users choose its loss and its number of trees."""

    def __init__(self, split: Split, seed: int, effort: float = 1.0) -> None:
        from sklearn.ensemble import HistGradientBoostingRegressor

        inputs, targets = (x[: split.taught] for x in (split.training.mean_delay_s, split.training.path_loss_db))
        most = max(1, round(TREES * effort))
        true_db = split.validation.path_loss_db

        def fitted(loss: str, trees: int) -> Any:
            model = HistGradientBoostingRegressor(loss=loss, max_iter=trees, early_stopping=False, random_state=seed)
            return model.fit(inputs, targets)

        _, loss, trees = min(
            (np.mean(np.abs(predicted - true_db) / true_db), loss, trees)
            for loss in ("squared_error", "absolute_error")
            for trees, predicted in enumerate(fitted(loss, most).staged_predict(split.validation.mean_delay_s), 1)
        )
        self._model = fitted(loss, trees)

    def predict(self, rays: Rays) -> np.ndarray:
        return self._model.predict(mean_delays(rays))
