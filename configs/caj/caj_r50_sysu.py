_base_ = ["../_base_/datasets/sysu_seeded.py", "../_base_/models/caj.py", "../_base_/schedules/caj.py"]
