# Runs the same make targets as .ci/run, each in a job of its own.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  JAX_PLATFORMS: cpu

# The runner image is named because the jobs rely on what it holds. It has binutils, and a Chromium that
# scripts/install-test-servers could otherwise install only as a snap.
jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # One test switches between two users, which needs root, and CI never skips it.
      - name: Run make test as root
        run: sudo env PATH="$PATH" CI=true JAX_PLATFORMS=cpu make test

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # scripts/install-test-servers installs the S3 server with micromamba.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: make test-cluster

  packaging:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make test-packaging

  xla:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      # scripts/xla-env needs Python 3.12. The last version in the list becomes python3.
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.12
            3.11
      - uses: ./.github/actions/cuda-tools
      - run: make test-xla

  frameworks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # PyTorch's CUDA build takes 7 GB of the 14 GB that a runner guarantees, so pip keeps no second copy.
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # This also installs micromamba, with which scripts/onednn-env installs oneDNN.
      - uses: ./.github/actions/cuda-tools
      - run: make test-frameworks

  inference:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make test-inference
