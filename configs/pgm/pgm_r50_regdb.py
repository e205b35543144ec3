_base_ = ["../_base_/datasets/regdb.py", "../_base_/models/pgm.py", "../_base_/schedules/adca.py"]
_erasing = dict(type="RandomErasing", area=(0.02, 0.4), fill=(0.4914, 0.4822, 0.4465))
_infrared_views = [[_erasing, dict(type="RandomChannels", single=3 / 4, grey=1 / 8, normalised=True)]]
model = dict(clusterer=dict(eps=0.3), cross_memory=None)
batches = dict(reid=dict(infrared_views=_infrared_views))
train_cfg = dict(epoch_length=100, phases=dict(intra=30, cross=30))
param_scheduler = [
    dict(type="MultiStepLR", milestones=[10, 20, 40, 50], gamma=0.1),
    dict(type="MultiStepLR", milestones=[30], gamma=100),  # the second phase starts at the initial rate
]
