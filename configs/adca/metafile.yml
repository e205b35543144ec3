Collections:
  - Name: ADCA
    README: configs/adca/README.md
    Paper:
      Title: "Augmented Dual-Contrastive Aggregation Learning for Unsupervised Visible-Infrared Person Re-Identification"
    Code:
      URL: https://github.com/yangbincv/ADCA
    Citation: |
      @inproceedings{yang2022adca,
        author = {Yang, Bin and Ye, Mang and Chen, Jun and Wu, Zesen},
        title = {Augmented Dual-Contrastive Aggregation Learning for Unsupervised Visible-Infrared Person Re-Identification},
        booktitle = {ACM MM},
        pages = {2843--2851},
        year = {2022},
      }

# The release states no score.
Models:
  - Name: adca_r50_sysu
    In Collection: ADCA
    Config: configs/adca/adca_r50_sysu.py
    Results: []
  - Name: adca_r50_regdb
    In Collection: ADCA
    Config: configs/adca/adca_r50_regdb.py
    Results: []
