# The plugins use the frameworks' private functions, so any release can break one. This finds out within a day.
name: Newest releases

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sharing:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      # The frameworks get Python 3.12. The last version in the list becomes python3.
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.12
            3.11
      - uses: ./.github/actions/cuda-tools
      - run: make test-sharing SETS=unpinned
