_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/caj.py", "../_base_/schedules/caj.py"]
