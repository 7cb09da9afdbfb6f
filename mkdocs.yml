# `./nox -s docs` builds this site into site/. The pages are also read in the repository, so they
# use only Markdown that GitHub renders too.
site_name: kmatrix
site_description: Checked and warm images of inference engines and their kernel libraries, made with no GPU
use_directory_urls: false  # so that the site also works from file://

theme:
  name: readthedocs
  highlightjs: false  # otherwise each page fetches a script from another host

markdown_extensions:
  - toc: {permalink: true}

# In strict mode, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorials:
      - tutorials/warm-image.md
      - tutorials/check-an-engine.md
      - tutorials/first-image.md
      - tutorials/read-a-failure.md
  - How-to guides:
      - how-to/warm.md
      - how-to/kubernetes.md
      - how-to/bases-and-pins.md
      - libraries.md  # fingerprinted build steps name this path, so the page cannot move
      - how-to/stacks.md
      - how-to/serve.md
      - how-to/models.md
      - how-to/builders.md
      - how-to/mirrors.md
      - how-to/check.md
      - how-to/bump.md
      - how-to/bisect.md
      - how-to/sync-pins.md
      - how-to/verify-on-a-gpu.md
      - how-to/precompile-kernels.md
      - how-to/publish.md
      - how-to/pull.md
      - how-to/report.md
      - how-to/github-actions.md
      - how-to/troubleshoot.md
      - how-to/upgrade.md
  - Reference:
      - reference/commands.md
      - reference/exit-statuses.md
      - reference/environment.md
      - reference/json.md
      - reference/matrix.md
      - reference/sources.md
      - reference/lock.md
      - reference/recipe.md
      - reference/engines.md
      - reference/checks.md
      - reference/simulated-gpu.md
      - reference/devices.md
      - reference/gpu-tests.md
      - reference/contract.md
      - reference/pins.md
      - reference/tags-and-labels.md
      - reference/registries.md
      - reference/python-api.md
      - reference/limits.md
      - reference/glossary.md
  - Explanation:
      - explanation/concepts.md
      - explanation/fingerprints.md
      - explanation/warm.md
      - explanation/contract.md
      - explanation/publishing.md
      - explanation/shared-caches.md
      - explanation/failures.md
      - explanation/architecture.md
  - The project:
      - project/status.md
      - project/benchmarks.md
      - project/coverage.md
