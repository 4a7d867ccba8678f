site_name: densefit
site_description: Fast fully connected networks for tables and images, with readable backpropagation
site_dir: build/site
# Pages are plain .html files, so the site also works when it is opened from a folder.
use_directory_urls: false

# `make docs` turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: {icon: material/weather-night, name: Switch to the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: {icon: material/weather-sunny, name: Switch to the light theme}
extra_css: [style.css]
extra_javascript: [tables.js]
extra:
  polyfills: [iframe-worker.js]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  # tools/site_pages.py turns the equations that this finds into MathML.
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences

hooks: [tools/site_pages.py]
plugins:
  # Words also end at punctuation, so that `train` is found in `densefit.train(data)`.
  - search:
      separator: '[\s\-_,:=()\[\]"''/]+|\.(?!\d)'
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - quick-start.md
  - Tutorials:
      - tutorials/churn.md
      - tutorials/backpropagation.ipynb
      - tutorials/cifar10.ipynb
      - tutorials/classic-experiments.md
  - How-to guides:
      - Train:
          - how-to/tables.md
          - how-to/python.md
          - how-to/validate.md
          - how-to/regression.md
          - how-to/thresholds.md
          - how-to/multilabel.md
          - how-to/images.md
          - how-to/encoders.md
          - how-to/pricing.md
          - how-to/time.md
          - how-to/tuning.md
          - how-to/custom-components.md
      - Use a model:
          - how-to/explain.md
          - how-to/serve.md
          - how-to/export.md
          - how-to/monitor.md
          - how-to/scikit-learn.md
          - how-to/mlflow.md
  - Explanation:
      - explanation/report.md
      - explanation/validation.md
      - explanation/uncertainty.md
      - explanation/tables.md
      - explanation/images.md
      - explanation/privacy.md
      - explanation/benchmarks.md
      - explanation/architecture.md
  - Reference:
      - reference/command.md
      - reference/settings.md
      - reference/sources.md
      - reference/data.md
      - reference/metrics.md
      - reference/server.md
      - reference/exports.md
      - reference/model-file.md
      - reference/machines.md
      - Python API:
          - reference/api/training.md
          - reference/api/model.md
          - reference/api/results.md
          - reference/api/estimators.md
          - reference/api/plots.md
          - reference/api/net.md
      - changelog.md
