site_name: trustlab
site_description: Seed and hyperparameter sweeps for reinforcement learning
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false # They would come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - tutorial.md
  - Sweeps:
      - guides/specs.md
      - guides/running.md
      - guides/studies.md
      - guides/results.md
      - guides/mlflow.md
      - guides/importing.md
      - guides/clusters.md
  - Your own code:
      - guides/scripts.md
      - guides/wandb.md
      - guides/project-files.md
      - guides/environments.md
      - guides/algorithms.md
      - guides/own-algorithms.md
      - guides/rllib.md
      - guides/plugins.md
  - The papers:
      - papers/index.md
      - papers/advisor.md
      - papers/experience-trust.md
      - papers/repair.md
      - Tables:
          - papers/tables/advisor.md
          - papers/tables/experience-trust.md
          - papers/tables/repair.md
  - Reference:
      - reference/keys.md
      - reference/commands.md
      - reference/python.md
      - reference/statistics.md
      - reference/speed.md
      - reference/formats.md
      - reference/architecture.md
      - CHANGELOG.md
