_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/pgm.py", "../_base_/schedules/adca.py"]
