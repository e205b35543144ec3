_base_ = "agw.py"
model = dict(mirror=True, losses=dict(triplet=dict(squared=True)))
batches = dict(
    reid=dict(
        augment=[
            dict(type="RandomCrop", padding=10),
            dict(type="RandomFlip"),
            dict(type="RandomErasing", area=(0.02, 0.4), fill=(0.4914, 0.4822, 0.4465)),
        ],
        visible_views=[[], [dict(type="RandomChannels", single=1, normalised=True)]],
        infrared_views=[[dict(type="RandomChannels", single=3 / 4, grey=1 / 8, normalised=True)]],
    ),
)
