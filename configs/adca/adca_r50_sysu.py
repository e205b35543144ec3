_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/adca.py", "../_base_/schedules/adca.py"]
