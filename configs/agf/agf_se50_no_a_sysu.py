_base_ = "agf_se50_sysu.py"
translator = None  # without module A
