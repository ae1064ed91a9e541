name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu

jobs:
  newest:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - run: uv pip install -e ".[dev]"
      - run: pytest -q -n 2

  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.11"
          activate-environment: true
      # The tools in `dev` have no lower bounds, so they are fitted around the rest.
      - run: >-
          uv pip compile pyproject.toml --resolution lowest-direct -o oldest.txt
          --extra pettingzoo --extra ray --extra report --extra sweep --extra video
      - run: uv pip install -e ".[dev]" -c oldest.txt
      - run: pytest -q -n 2
