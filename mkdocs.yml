site_name: seqppl
site_description: Bayesian sequence models on NumPyro and JAX
# With these two, and equations as MathML, the built site opens from disk and fetches nothing.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

nav:
  - Start:
      - index.md
      - course.md
      - migrating.md
  - Models:
      - models.md
      - forecasting.md
      - counts.md
      - several-series.md
      - covariates.md
      - regimes.md
      - continuous-time.md
      - stories.md
      - own-model.md
      - particles.md
      - tagging.md
      - word-vectors.md
      - neural.md
  - Workflow:
      - data.md
      - fitting.md
      - warnings.md
      - results.md
      - Checking with ArviZ: arviz.md
      - Equations and priors: describing.md
      - plots.md
      - files.md
      - scale.md
  - Reference:
      - conventions.md
      - api.md
      - performance.md
      - validation.md
  - Contributing:
      - adding-a-model.md
      - development.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
exclude_docs: |
  docstrings.py
  hooks.py
  __pycache__/

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters: ["!^_"]
