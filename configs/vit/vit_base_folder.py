_base_ = ["../_base_/datasets/folder.py", "../_base_/models/vit.py", "../_base_/schedules/vit.py"]
