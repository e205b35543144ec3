dataset = dict(type="SYSU", root="data/SYSU-MM01")
evaluator = dict(type="ReIDMetric", protocol="sysu-official")
