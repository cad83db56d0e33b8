name: slow

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        # The slow tests are shared out, since their toolkits and PyTorch releases do not fit on one runner's disk.
        include:
          - { name: builds, marks: slow, paths: tests/wheels/build }
          - { name: releases, marks: slow, paths: tests/wheels/publish }
          - { name: wheels, marks: slow, paths: tests/wheels --ignore tests/wheels/build --ignore tests/wheels/publish }
          - { name: pipeline, marks: slow, paths: tests/pipeline }
          - { name: the rest, marks: slow, paths: tests --ignore tests/wheels --ignore tests/pipeline }
          - { name: fleet, marks: fleet, paths: tests }
          - { name: lowest versions, marks: not slow and not fleet, paths: tests, resolution: lowest-direct }
    name: ${{ matrix.name }}
    runs-on: ubuntu-22.04 # Later images keep bubblewrap from making namespaces.
    container: # Some tests need root, and the one with Wine takes it from Debian's mirror.
      image: python:3.11-bookworm # zizmor: ignore[unpinned-images]
      options: --privileged
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install
        env:
          RESOLUTION: ${{ matrix.resolution || 'highest' }}
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update && apt-get install -y --no-install-recommends chromium iproute2
          pip install uv && python -m venv .venv
          uv pip install -e '.[dev]'
          uv pip install --upgrade --resolution "$RESOLUTION" -e .
      - name: Test
        env:
          MARKS: ${{ matrix.marks }}
          PATHS: ${{ matrix.paths }}
        run: echo "$PATHS" | xargs .venv/bin/pytest -m "$MARKS"
