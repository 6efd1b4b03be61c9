# micromamba create -f environment.yml, or conda env create; then `make train` builds on it.
name: asrflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - make
  - pip:
      - --constraint constraints.txt
      - torch
      - --editable .[sweep,submitit]
