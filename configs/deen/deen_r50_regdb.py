_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/deen.py", "../_base_/schedules/deen.py"]
model = dict(backbone=dict(num_stages=3))
