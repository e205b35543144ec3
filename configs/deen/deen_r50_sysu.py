_base_ = ["../_base_/datasets/sysu_seeded.py", "../_base_/models/deen.py", "../_base_/schedules/deen.py"]
batches = dict(
    reid=dict(
        augment=[
            dict(type="RandomCrop", padding=10),
            dict(type="RandomFlip"),
            dict(type="RandomChannels", grey=0.5),
            dict(type="RandomErasing", area=(0.2, 0.8), fill=(0.485, 0.456, 0.406)),
        ],
    ),
)
