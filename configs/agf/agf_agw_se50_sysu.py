# AGF on AGW, scored on the official galleries like the rest of the paper.
_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/agw.py", "../_base_/schedules/agw.py"]
model = dict(backbone=dict(arch="SEResNet", pretrained="hf://timm/seresnet50.ra2_in1k"))
translator = dict(source="aligngan_r50_sysu")
