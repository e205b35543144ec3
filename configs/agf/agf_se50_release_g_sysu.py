# Module G as JSIA's release has it, which the paper's authors may well have run.
_base_ = "agf_se50_sysu.py"
model = dict(generator=dict(style_downsamplings=4, blocks=2, upsamplings=1))
