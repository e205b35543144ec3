_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/jsia.py", "../_base_/schedules/jsia.py"]
