name: Test and build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  app:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      BIN: ${{ startsWith(matrix.os, 'windows') && '.venv/Scripts' || '.venv/bin' }}
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Check and test
        if: runner.os == 'Linux'
        run: .ci/run
      - name: Test
        if: runner.os == 'Windows'
        run: python run.py --test
      - name: Install the libraries that the app bundles for its window
        if: runner.os == 'Linux'
        run: >-
          sudo apt-get install -y libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1
          libxcb-render-util0 libxcb-shape0 libxkbcommon-x11-0
      - name: Build the app
        run: |
          "$BIN/python" -m pip install pyinstaller
          "$BIN/python" -m PyInstaller app.spec
      - name: Run the app's self-test
        run: dist/labapp/labapp --simulate --headless
      - name: Pack the app, keeping its permissions and links
        run: tar -czf labapp.tar.gz -C dist labapp
      - uses: actions/upload-artifact@v4
        with:
          name: labapp-${{ runner.os }}
          path: labapp.tar.gz
