_base_ = "agf_se50_sysu.py"
model = dict(backbone=dict(arch="ResNet", pretrained="hf://timm/resnet50.tv_in1k"))
