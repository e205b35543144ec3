_base_ = "agf_ibn50_sysu.py"
translator = None  # without module A
