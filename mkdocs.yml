site_name: hetero
site_description: Hydra sweeps on Ray Tune, from one queue, over unlike GPUs
strict: true
use_directory_urls: false  # so that site/ can be read from the disk, with no server

# The site fetches nothing: no web fonts, and no repo_url, whose stars the theme would ask for.
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Start:
      - start/first-sweep.md
      - start/ready-made.md
      - start/tutorial.md
  - Guides:
      - guides/good-model.md
      - guides/reviewers.md
      - guides/watch.md
      - guides/steering.md
      - guides/resume.md
      - guides/gpus.md
      - guides/slurm.md
      - guides/frameworks.md
      - guides/wrapping.md
      - guides/python.md
      - guides/trackers.md
      - guides/migrating.md
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/interface.md
      - Searching:
          - reference/search.md
          - reference/freeze-thaw.md
          - reference/protocol.md
          - reference/vary.md
          - reference/failures.md
          - reference/reproduce.md
      - Your code:
          - reference/tasks.md
          - reference/scripts.md
          - reference/distributed.md
          - reference/per-sample-gradients.md
          - reference/experiment.md
      - Hardware:
          - reference/clusters.md
          - reference/cards.md
          - reference/other-sweeps.md
          - reference/machines.md
          - reference/slurm.md
      - Results:
          - reference/page.md
          - reference/progress.md
          - reference/analysis.md
          - reference/figures.md
          - reference/winners.md
          - reference/record.md
          - reference/secrets.md
      - Other tools:
          - reference/transformers.md
          - reference/lightning.md
          - reference/launcher.md
  - Internals:
      - internals/architecture.md
      - internals/placement.md
      - internals/performance.md
      - internals/development.md
