"""XGBoost with as many threads as its trial has cores. Only the config mentions hetero.

python app.py -m
"""

import hydra
import xgboost
from omegaconf import DictConfig
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    x, x_val, y, y_val = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    model = xgboost.XGBClassifier(**cfg.model).fit(x, y)
    print(f"Trained with {model.n_jobs} threads.")
    return float(model.score(x_val, y_val))


if __name__ == "__main__":
    main()
