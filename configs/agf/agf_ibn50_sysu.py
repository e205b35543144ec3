_base_ = "agf_se50_sysu.py"
model = dict(
    backbone=dict(
        arch="ResNet",
        ibn=True,
        pretrained="https://github.com/XingangPan/IBN-Net/releases/download/v1.0/resnet50_ibn_a-d9d0bb7b.pth",
    )
)
