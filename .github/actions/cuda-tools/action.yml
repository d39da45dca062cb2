name: CUDA tools
description: Installs what XLA needs to compile for a GPU, which is ptxas, nvlink, libdevice and the CUDA runtime.

runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
    - shell: bash
      run: |
        cuda="$RUNNER_TEMP/cuda"
        micromamba create --yes --quiet --prefix "$cuda" --override-channels --channel conda-forge \
          cuda-version=13.0 cuda-nvcc-tools cuda-nvvm-tools cuda-cudart
        echo "$cuda/bin" >> "$GITHUB_PATH"
        echo "CUDA_ROOT=$cuda" >> "$GITHUB_ENV"
        echo "LD_LIBRARY_PATH=$cuda/targets/x86_64-linux/lib:$LD_LIBRARY_PATH" >> "$GITHUB_ENV"
