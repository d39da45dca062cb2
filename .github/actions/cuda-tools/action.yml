name: CUDA tools
description: Installs what XLA and FlashInfer need to compile for a GPU, which is nvcc, its tools, the CUDA runtime and ninja.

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
          cuda-version=13.0 cuda-nvcc-tools cuda-nvvm-tools cuda-cudart \
          cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev ninja
        echo "$cuda/bin" >> "$GITHUB_PATH"
        echo "CUDA_ROOT=$cuda" >> "$GITHUB_ENV"
        echo "LD_LIBRARY_PATH=$cuda/targets/x86_64-linux/lib:$LD_LIBRARY_PATH" >> "$GITHUB_ENV"
