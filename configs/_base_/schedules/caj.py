_base_ = "agw.py"
train_cfg = dict(phases=dict(identity=100))
