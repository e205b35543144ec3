_base_ = "agf_se50_sysu.py"
model = dict(backbone=dict(arch="ResNeXt", pretrained="hf://timm/resnext50_32x4d.tv_in1k"))
