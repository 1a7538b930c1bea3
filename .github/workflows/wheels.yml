name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq ca-certificates git make
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            .deps/static/include
            .deps/static/lib
            .deps/static/licenses
          key: static-${{ matrix.runner }}-${{ hashFiles('scripts/build_static_libraries.sh') }}
      - run: make check-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
