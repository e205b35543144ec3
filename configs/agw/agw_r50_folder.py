_base_ = ["../_base_/datasets/folder.py", "../_base_/models/agw.py", "../_base_/schedules/agw.py"]
