name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }} (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, demo, test, conformance, cluster-test, install-test]
        python: ["3.11"]
        include:
          - target: test
            python: "3.13"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Make room for the torch environments
        if: matrix.target == 'conformance'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: make ${{ matrix.target }}
        env:
          EPISODIO_CHROMIUM: /usr/bin/google-chrome
