# One of the metrics that the training loop reports: train_loss, val_loss or val_accuracy.
# Regression has val_rmse, val_mae and val_r2 in place of the accuracy.
metric: val_loss
direction: minimize

sampler: ${oc.select:sampler}
scheduler: ${oc.select:scheduler}
cluster: ${oc.select:cluster}
resources: ${oc.select:resources}
