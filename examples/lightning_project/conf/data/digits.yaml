_target_: src.datamodule.Digits
batch_size: 48  # over all workers
