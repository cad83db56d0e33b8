# Written by `gpuwheel generate` from [tool.gpuwheel]. Change the table, and generate this file again.
# `gpuwheel run` runs it on your own machine.
name: gpuwheel

on:
  push:
    branches: [main, master]
    tags: [v*]
  pull_request:
  merge_group:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}-${{ github.event_name == 'push' && github.sha }}
  cancel-in-progress: ${{ github.ref_type != 'tag' }}

env:
  GPUWHEEL_SOURCE: ${{ vars.GPUWHEEL_SOURCE }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      gated: ${{ steps.plan.outputs.gated }}
      skipped: ${{ steps.plan.outputs.skipped }}
      withheld: ${{ steps.plan.outputs.withheld }}
      libraries: ${{ steps.plan.outputs.libraries }}
      audit: ${{ steps.plan.outputs.audit }}
      sdist: ${{ steps.plan.outputs.sdist }}
      tests: ${{ steps.plan.outputs.tests }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - &uv
        if: ${{ !env.GPUWHEEL }}
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - &gpuwheel
        if: ${{ !env.GPUWHEEL }}
        working-directory: .
        run: |
          venv="$RUNNER_TEMP/gpuwheel-venv"
          uv venv --project "$RUNNER_TEMP" --python 3.12 "$venv"
          uv pip install --project "$RUNNER_TEMP" --python "$venv" "${GPUWHEEL_SOURCE:?Set workflow.source in the table.}"
          printf '%s\n' "$venv/bin" "$venv/Scripts" >> "$GITHUB_PATH"
      - id: plan
        run: gpuwheel ci plan

  libraries:
    name: ${{ matrix.name || 'libraries' }}
    needs: [plan]
    if: needs.plan.outputs.libraries
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.libraries) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - &clock
        id: clock
        working-directory: .
        run: echo "now=$(date +%s)" >> "$GITHUB_OUTPUT"
      - *checkout
      - *uv
      - *gpuwheel
      - &restore
        if: ${{ !env.GPUWHEEL && github.ref_type != 'tag' }}
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.name }}+${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ github.workflow }}-${{ matrix.name }}+
      - run: gpuwheel build -v --load-only --strict --only "$CELLS" --time-limit 110 --out "$RUNNER_TEMP/out"
        env: &building
          CELLS: ${{ matrix.cells }}
          GPUWHEEL_STARTED: ${{ steps.clock.outputs.now }}
          GPUWHEEL_BUILD_CACHE_DIR: ${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}
      - &save
        if: ${{ always() && !env.GPUWHEEL && github.ref_type != 'tag' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.name }}+${{ github.run_id }}-${{ github.run_attempt }}
      - &upload
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/out
          if-no-files-found: error
          retention-days: 7
          overwrite: true

  audit:
    name: ${{ matrix.name || 'audit' }}
    needs: [plan, libraries]
    if: needs.plan.outputs.audit
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.audit) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - &download
        if: matrix.downloads
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ matrix.downloads }}
          path: ${{ runner.temp }}/dist
          merge-multiple: true
      - run: gpuwheel audit "$RUNNER_TEMP"/dist/*.whl

  sdist:
    name: ${{ matrix.name || 'sdist' }}
    needs: [plan]
    if: needs.plan.outputs.sdist
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.sdist) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *clock
      - *checkout
      - *uv
      - *gpuwheel
      - *restore
      - run: gpuwheel build -v --load-only --sdist --time-limit 110 --out "$RUNNER_TEMP/out"
        env: *building
      - *save
      - *upload

  tests:
    name: ${{ matrix.name || 'tests' }}
    needs: [plan, audit]
    if: needs.plan.outputs.tests
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.tests) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *download
      - run: gpuwheel test -v --strict --only "$CELLS" --junit "$RUNNER_TEMP/out" "$RUNNER_TEMP"/dist/*.whl
        env:
          CELLS: ${{ matrix.cells }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/out
          if-no-files-found: ignore
          retention-days: 7
          overwrite: true

  status:
    needs: [plan, libraries, audit, sdist, tests]
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      conclusion: ${{ steps.gate.outputs.conclusion }}
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - id: gate
        run: gpuwheel ci status
        env:
          PLAN_RESULT: ${{ needs.plan.result }}
          GATED: ${{ needs.plan.outputs.gated }}
          SKIPPED: ${{ needs.plan.outputs.skipped }}
          WITHHELD: ${{ needs.plan.outputs.withheld }}
          RESULT_OF_LIBRARIES: ${{ toJSON(needs.libraries) }}
          RESULT_OF_AUDIT: ${{ toJSON(needs.audit) }}
          RESULT_OF_SDIST: ${{ toJSON(needs.sdist) }}
          RESULT_OF_TESTS: ${{ toJSON(needs.tests) }}

  publish:
    needs: status
    if: ${{ !cancelled() && needs.status.outputs.conclusion == 'success' && github.ref_type == 'tag' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: release
    permissions:
      contents: read
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: '{wheel-*,sdist}'
          path: ${{ runner.temp }}/dist
          merge-multiple: true
      - run: gpuwheel publish -v --from "$RUNNER_TEMP/dist"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: static-index
          path: site
          if-no-files-found: warn
          retention-days: 7
          overwrite: true
