_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/adca.py", "../_base_/schedules/adca.py"]
model = dict(clusterer=dict(eps=0.3))
train_cfg = dict(epoch_length=100)
