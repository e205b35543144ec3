_base_ = "vit.py"
# The length follows the data: in 24 epochs, an identity is drawn at least 96 times and an image twice, on average.
train_cfg = dict(epoch_length=dict(_delete_=True, minimum=17, draws_per_identity=4, draws_per_image=1 / 12))
optim_wrapper = dict(trunk=dict(optimizer=dict(lr=1e-4)), head=dict(optimizer=dict(lr=1e-3)))
