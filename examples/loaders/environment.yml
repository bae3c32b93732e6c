# The libraries that these loaders use: micromamba create -p DIR -f environment.yml
channels:
  - conda-forge
dependencies:
  - python=3.12
  - h5py
  - numpy
  - pillow
  - pyarrow
  - pytorch-cpu
  - safetensors
  - torchvision
  - webdataset
