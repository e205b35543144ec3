_base_ = ["../_base_/datasets/folder.py", "../_base_/models/agf.py", "../_base_/schedules/jsia.py"]
