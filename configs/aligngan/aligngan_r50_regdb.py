_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/aligngan.py", "../_base_/schedules/aligngan.py"]
