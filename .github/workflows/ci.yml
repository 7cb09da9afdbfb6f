name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ci-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

env:
  REGISTRY: ghcr.io
  KMATRIX_REPOSITORY: ghcr.io/${{ github.repository }}

defaults:
  run:
    shell: bash

jobs:
  nox:
    name: ${{ matrix.session }}
    strategy:
      fail-fast: false
      matrix:
        session: [lint, docs, tests]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 0 # tests/e2e/test_upgrade.py runs an old commit's code
      - name: Install micromamba, with which the tests fetch actionlint and other tools
        if: matrix.session == 'tests'
        run: |
          conda create --yes --quiet --prefix "$RUNNER_TEMP/mamba" --override-channels --channel conda-forge micromamba
          sudo ln -s "$RUNNER_TEMP/mamba/bin/micromamba" /usr/local/bin/
      - name: Take a mirror and keys from Debian's image, since the tests bootstrap their base
        if: matrix.session == 'tests'
        run: |
          debian() { docker run --rm debian:trixie-slim "$@"; }
          debian tar -chC /etc/apt trusted.gpg.d | sudo tar -xC /etc/apt
          mirror=$(debian sed -n '/^URIs: /{s///p;q}' /etc/apt/sources.list.d/debian.sources)
          echo "KMATRIX_DEBIAN_MIRROR=$mirror" >> "$GITHUB_ENV"
      - env:
          SESSION: ${{ matrix.session }}
          PYTEST_ADDOPTS: --expected-skips=hosted # any other skip fails the job
        run: env -u KMATRIX_REPOSITORY ./nox -s "$SESSION"

  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      cells: ${{ steps.list.outputs.cells }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge commit, and the base that it was made on
      - uses: ./.github/actions/setup
        with:
          login: false
      - id: list
        env:
          # A fork's pull request gets hosted runners only.
          RUNNERS: ${{ github.event.pull_request.head.repo.full_name == github.repository && vars.KMATRIX_RUNNERS || '' }}
        run: |
          cells=$(kmatrix list --format github --runners "$RUNNERS" --fitting --changed-since HEAD^1)
          echo "cells=$cells" >> "$GITHUB_OUTPUT"

  cells:
    name: ${{ matrix.name }}
    needs: plan
    if: fromJSON(needs.plan.outputs.cells).include[0]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.cells) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read # to reuse what is published
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          make-room: true
      - env:
          CELL: ${{ matrix.cell }}
        run: |
          read -ra cells <<< "$CELL"
          kmatrix build --strict "${cells[@]}"
      - if: ${{ !cancelled() }}
        env:
          CELL: ${{ matrix.cell }}
        run: |
          read -ra cells <<< "$CELL"
          kmatrix report --format markdown "${cells[@]}" >> "$GITHUB_STEP_SUMMARY"
