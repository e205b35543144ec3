_base_ = ["../_base_/datasets/sysu_seeded.py", "../_base_/models/agw.py", "../_base_/schedules/agw.py"]
