_base_ = ["../_base_/datasets/llcm.py", "../_base_/models/deen.py", "../_base_/schedules/deen.py"]
