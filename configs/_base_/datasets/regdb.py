dataset = dict(type="RegDB", root="data/RegDB", trial=1)
evaluator = dict(type="ReIDMetric", protocol="regdb")
