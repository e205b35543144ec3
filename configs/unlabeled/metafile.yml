Collections:
  - Name: Recipe without identity labels
    README: configs/unlabeled/README.md

Models: []  # this toolbox's own recipe, with no published score
