_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/vit.py", "../_base_/schedules/vit.py"]
