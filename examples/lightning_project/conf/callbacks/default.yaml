report:
  _target_: hetero.integrations.lightning.Report
