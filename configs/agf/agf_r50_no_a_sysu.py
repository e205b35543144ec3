_base_ = "agf_r50_sysu.py"
translator = None  # without module A
