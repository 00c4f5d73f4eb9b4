# The baseline: logistic regression, or linear regression for a quantity.
_target_: hetero.training.models.Linear
