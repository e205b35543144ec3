Collections:
  - Name: PGM
    README: configs/pgm/README.md
    Paper:
      Title: "Unsupervised Visible-Infrared Person Re-Identification via Progressive Graph Matching and Alternate Learning"
    Code:
      URL: https://github.com/zesenwu23/USL-VI-ReID
    Citation: |
      @inproceedings{wu2023pgm,
        author = {Wu, Zesen and Ye, Mang},
        title = {Unsupervised Visible-Infrared Person Re-Identification via Progressive Graph Matching and Alternate Learning},
        booktitle = {Proceedings of the IEEE/CVF Conference on Computer Vision and Pattern Recognition (CVPR)},
        pages = {9548--9558},
        year = {2023},
      }

Models:
  - Name: pgm_r50_sysu
    In Collection: PGM
    Config: configs/pgm/pgm_r50_sysu.py
    Results:
      - Task: Cross-Modality Person Re-Identification
        Dataset: SYSU-MM01
        Source: The release's example log; seeded galleries, best epoch on the test set
        Metrics:
          all_single/rank1: 56.29
          all_single/mAP: 51.36
