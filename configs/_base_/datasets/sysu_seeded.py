# SYSU-MM01 with the galleries that AGW, CAJ and DEEN report on.
_base_ = "sysu.py"
evaluator = dict(protocol="sysu-seeded")
