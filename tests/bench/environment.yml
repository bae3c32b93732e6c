# The programs that the benchmark's rows run: micromamba create -p DIR -f environment.yml
channels:
  - conda-forge
dependencies:
  - python=3.12
  - datasets
  - numpy
  - pyarrow
  - python-duckdb
  - python-lmdb
  - pytorch-cpu
  - safetensors
  - transformers
