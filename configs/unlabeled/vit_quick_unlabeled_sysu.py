_base_ = [
    "../_base_/datasets/sysu.py",
    "../_base_/models/vit_quick_unlabeled.py",
    "../_base_/schedules/vit_quick_unlabeled.py",
]
