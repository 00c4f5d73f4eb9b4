# One of the metrics that the training loop reports: train_loss, val_loss or val_accuracy.
metric: val_loss
direction: minimize

sampler: ${oc.select:sampler}
scheduler: ${oc.select:scheduler}
cluster: ${oc.select:cluster}
resources: ${oc.select:resources}
