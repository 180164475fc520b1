name: Set up
description: Rust, its cache, and micromamba, with which the tests install their programs
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
        rustup default 1.95
    - uses: Swatinem/rust-cache@v2
    # These come ahead of the runner's own versions.
    - uses: mamba-org/setup-micromamba@v2
      with:
        environment-name: tools
        create-args: --channel conda-forge kubernetes-helm=4.2.0 kubernetes-kind=0.31.0 kubernetes-client=1.34.3
    - shell: bash
      run: |
        dirname "$MAMBA_EXE" >>"$GITHUB_PATH"
        echo "$MAMBA_ROOT_PREFIX/envs/tools/bin" >>"$GITHUB_PATH"
