_base_ = "agf_x50_sysu.py"
translator = None  # without module A
