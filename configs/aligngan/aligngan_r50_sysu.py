_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/aligngan.py", "../_base_/schedules/aligngan.py"]
