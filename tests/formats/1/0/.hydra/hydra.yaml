hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: /lab/study/sweep
    subdir: '0'
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra_plugins.hetero_plugin.sweeper.HeteroSweeper
    _recursive_: false
    params:
      x: 2,9,5,1,0.5
    metric: loss
    direction: minimize
    score: last
    n_trials: null
    n_jobs: null
    seed: 0
    repeats: 1
    repeat_top: null
    sampler: auto
    scheduler:
      name: asha
      max_t: 3
    cluster:
      address: null
      emulate:
      - cpu: 1
        gpus:
        - A
      groups: null
    resources:
      workers: 1
      max_workers: null
      cpu: null
      max_cpu: null
      gpu_memory: null
      groups: null
      runner: ranks
    move: true
    retries: 0
    trial_timeout: null
    time_budget: null
    max_failure_rate: 0
    checkpoint_every: 5m
    keep_checkpoints: 3
    preload: []
    trackers: null
    dry_run: false
    speeds_from: null
    study_name: null
    storage: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][%(name)s][%(levelname)s] - %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
      file:
        class: logging.FileHandler
        formatter: simple
        filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    root:
      level: INFO
      handlers:
      - console
      - file
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks: {}
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.sweep.dir=sweep
    - hydra.mode=MULTIRUN
    task:
    - x=2
  job:
    name: app
    chdir: null
    override_dirname: x=2
    id: '0'
    num: 0
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /lab/study
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /lab/study/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /lab/study/sweep/0
    choices:
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: default
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: hetero
      hydra/sweeper/sampler: null
      hydra/sweeper/from_conf@hydra.sweeper: hetero
      hydra/launcher: basic
      hydra/output: default
  verbose: false
