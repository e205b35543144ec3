_base_ = ["../_base_/datasets/folder.py", "../_base_/models/vit_quick.py", "../_base_/schedules/vit_quick.py"]
