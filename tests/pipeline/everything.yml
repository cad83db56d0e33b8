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
  GPUWHEEL_SOURCE: git+https://example.invalid/gpuwheel@1111111111111111111111111111111111111111

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ${{ (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository) && fromJSON('["self-hosted", "small"]') || 'ubuntu-24.04' }}
    timeout-minutes: 10
    outputs:
      libraries: ${{ steps.plan.outputs.libraries }}
      wheels: ${{ steps.plan.outputs.wheels }}
      audit: ${{ steps.plan.outputs.audit }}
      sdist: ${{ steps.plan.outputs.sdist }}
      api: ${{ steps.plan.outputs.api }}
      tests: ${{ steps.plan.outputs.tests }}
      gpu-tests: ${{ steps.plan.outputs.gpu-tests }}
      check-lint: ${{ steps.plan.outputs.check-lint }}
      check-docs: ${{ steps.plan.outputs.check-docs }}
      benchmark-speed: ${{ steps.plan.outputs.benchmark-speed }}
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
          version: "0.13.15"
          enable-cache: false
      - &gpuwheel
        if: ${{ !env.GPUWHEEL }}
        working-directory: .
        run: |
          venv="$RUNNER_TEMP/gpuwheel-venv"
          add() { uv pip install --project "$RUNNER_TEMP" --python "$venv" --no-deps "$@"; }
          uv venv --project "$RUNNER_TEMP" --python 3.12 "$venv"
          add "$GPUWHEEL_SOURCE"
          add --require-hashes --requirements - < "$(find "$venv" -name gpuwheel-requirements.txt)"
          printf '%s\n' "$venv/bin" "$venv/Scripts" >> "$GITHUB_PATH"
      - id: plan
        run: gpuwheel ci plan
      - if: steps.plan.outputs.reuses
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/earlier
          key: ${{ github.workflow }}-results+
          restore-keys: ${{ github.workflow }}-results+
      - if: steps.plan.outputs.reuses
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: earlier-receipts
          path: ${{ runner.temp }}/earlier
          if-no-files-found: ignore
          include-hidden-files: true
          retention-days: 1
          overwrite: true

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
        id: restore
        if: ${{ !env.GPUWHEEL && github.ref_type != 'tag' && matrix.name }}
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.name }}+
          restore-keys: ${{ github.workflow }}-${{ matrix.name }}+
      - run: gpuwheel build -v --load-only --strict --only "$CELLS" --time-limit 110 --out "$RUNNER_TEMP/out"
        env: &building
          CELLS: ${{ matrix.cells }}
          GPUWHEEL_STARTED: ${{ steps.clock.outputs.now }}
          GPUWHEEL_BUILD_CACHE_DIR: ${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}
      - &trim
        id: trim
        if: ${{ always() && !env.GPUWHEEL && github.ref_type != 'tag' }}
        run: gpuwheel ci trim-cache "$RUNNER_TEMP/cache"
      - &save
        if: ${{ always() && steps.trim.outputs.contents && !endsWith(steps.restore.outputs.cache-matched-key, steps.trim.outputs.contents) }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.name }}+${{ steps.trim.outputs.contents }}
      - &upload
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/out
          if-no-files-found: error
          retention-days: 7
          overwrite: true
          include-hidden-files: true

  wheels:
    name: ${{ matrix.name || 'wheels' }}
    needs: [plan, libraries]
    if: needs.plan.outputs.wheels
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.wheels) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *clock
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
      - *restore
      - run: gpuwheel build -v --load-only --strict --only "$CELLS" --reuse "$RUNNER_TEMP/dist" --time-limit 110 --out "$RUNNER_TEMP/out"
        env: *building
      - *trim
      - *save
      - *upload

  audit:
    name: ${{ matrix.name || 'audit' }}
    needs: [plan, wheels]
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
      - *download
      - run: gpuwheel audit "$RUNNER_TEMP"/dist/*.whl

  sdist:
    name: ${{ matrix.name || 'sdist' }}
    needs: [plan, libraries, wheels]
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
      - if: ${{ !env.GPUWHEEL && github.ref_type != 'tag' && matrix.caches[0] }}
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.caches[0] }}+
          restore-keys: ${{ github.workflow }}-${{ matrix.caches[0] }}+
      - if: ${{ !env.GPUWHEEL && github.ref_type != 'tag' && matrix.caches[1] }}
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.caches[1] }}+
          restore-keys: ${{ github.workflow }}-${{ matrix.caches[1] }}+
      - if: ${{ !env.GPUWHEEL && github.ref_type != 'tag' && matrix.caches[2] }}
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/cache
          key: ${{ github.workflow }}-${{ matrix.caches[2] }}+
          restore-keys: ${{ github.workflow }}-${{ matrix.caches[2] }}+
      - run: gpuwheel build -v --load-only --sdist --time-limit 110 --out "$RUNNER_TEMP/out"
        env: *building
      - *upload

  api:
    name: ${{ matrix.name || 'api' }}
    needs: [plan, wheels]
    if: needs.plan.outputs.api
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.api) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *download
      - *restore
      - run: gpuwheel api-check -v --from "$RUNNER_TEMP/dist"
        env:
          GPUWHEEL_BUILD_CACHE_DIR: ${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}
      - *trim
      - *save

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
      - &earlier
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: earlier-receipts
          path: ${{ runner.temp }}/earlier
          merge-multiple: true
      - run: gpuwheel test -v --strict --only "$CELLS" --junit "$RUNNER_TEMP/out" --receipts "$RUNNER_TEMP/out" --earlier "$RUNNER_TEMP/earlier" "$RUNNER_TEMP"/dist/*.whl
        env: &cells
          CELLS: ${{ matrix.cells }}
      - &reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/out
          if-no-files-found: ignore
          retention-days: 7
          overwrite: true
          include-hidden-files: true

  gpu-tests:
    name: ${{ matrix.name || 'gpu-tests' }}
    needs: [plan, audit]
    if: needs.plan.outputs.gpu-tests && (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.gpu-tests) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *download
      - *earlier
      - run: gpuwheel test -v --strict --only "$CELLS" --junit "$RUNNER_TEMP/out" --receipts "$RUNNER_TEMP/out" --earlier "$RUNNER_TEMP/earlier" "$RUNNER_TEMP"/dist/*.whl
        env: *cells
      - *reports

  check-lint:
    name: ${{ matrix.name || 'check-lint' }}
    needs: [plan]
    if: needs.plan.outputs.check-lint
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.check-lint) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    container:
      image: python@sha256:2222222222222222222222222222222222222222222222222222222222222222
    steps:
      - *checkout
      - shell: sh
        run: sh -ec "$SCRIPT"
        env:
          SCRIPT: ${{ matrix.script }}

  check-docs:
    name: ${{ matrix.name || 'check-docs' }}
    needs: [plan, wheels]
    if: needs.plan.outputs.check-docs
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.check-docs) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *download
      - run: gpuwheel check -v --strict --from "$RUNNER_TEMP/dist" docs
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: ${{ matrix.uploads }}
          if-no-files-found: error
          retention-days: 7
          overwrite: true
          include-hidden-files: true

  benchmark-speed:
    name: ${{ matrix.name || 'benchmark-speed' }}
    needs: [plan, wheels]
    if: needs.plan.outputs.benchmark-speed && (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.benchmark-speed) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    continue-on-error: true
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *download
      - run: gpuwheel check -v --strict --from "$RUNNER_TEMP/dist" speed

  status:
    needs: [plan, libraries, wheels, audit, sdist, api, tests, gpu-tests, check-lint, check-docs]
    if: always()
    runs-on: ${{ (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository) && fromJSON('["self-hosted", "small"]') || 'ubuntu-24.04' }}
    timeout-minutes: 10
    outputs:
      conclusion: ${{ steps.gate.outputs.conclusion }}
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - &release
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: '{wheel-*,sdist,test-*}'
          path: ${{ runner.temp }}/dist
          merge-multiple: true
      - *earlier
      - id: gate
        run: gpuwheel ci status --from "$RUNNER_TEMP/dist" --earlier "$RUNNER_TEMP/earlier"
        env:
          PLAN_RESULT: ${{ needs.plan.result }}
          RESULT_OF_LIBRARIES: ${{ toJSON(needs.libraries) }}
          RESULT_OF_WHEELS: ${{ toJSON(needs.wheels) }}
          RESULT_OF_AUDIT: ${{ toJSON(needs.audit) }}
          RESULT_OF_SDIST: ${{ toJSON(needs.sdist) }}
          RESULT_OF_API: ${{ toJSON(needs.api) }}
          RESULT_OF_TESTS: ${{ toJSON(needs.tests) }}
          RESULT_OF_GPU_TESTS: ${{ toJSON(needs.gpu-tests) }}
          RESULT_OF_CHECK_LINT: ${{ toJSON(needs.check-lint) }}
          RESULT_OF_CHECK_DOCS: ${{ toJSON(needs.check-docs) }}
      - if: ${{ !cancelled() && steps.gate.outputs.now && github.ref_type != 'tag' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/earlier
          key: ${{ github.workflow }}-results+${{ steps.gate.outputs.now }}
      - name: Mark the run as complete
        if: steps.gate.outputs.complete
        run: 'true'

  publish:
    needs: status
    if: ${{ !cancelled() && needs.status.outputs.conclusion == 'success' && github.ref_type == 'tag' }}
    runs-on: ${{ (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository) && fromJSON('["self-hosted", "small"]') || 'ubuntu-24.04' }}
    timeout-minutes: 120
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *release
      - run: gpuwheel publish -v --require-receipts --from "$RUNNER_TEMP/dist"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          UV_PUBLISH_TOKEN: ${{ secrets.UV_PUBLISH_TOKEN }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: static-index
          path: site
          if-no-files-found: warn
          retention-days: 7
          overwrite: true

  rolling:
    needs: status
    if: ${{ !cancelled() && needs.status.outputs.conclusion == 'success' && github.ref == format('refs/heads/{0}', github.event.repository.default_branch) }}
    runs-on: ${{ (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository) && fromJSON('["self-hosted", "small"]') || 'ubuntu-24.04' }}
    timeout-minutes: 120
    permissions:
      contents: write
    concurrency: ${{ github.workflow }}-rolling
    steps:
      - *checkout
      - *uv
      - *gpuwheel
      - *release
      - run: gpuwheel publish -v --require-receipts --from "$RUNNER_TEMP/dist"
        env:
          GITHUB_TOKEN: ${{ github.token }}
