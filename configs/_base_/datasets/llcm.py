dataset = dict(type="LLCM", root="data/LLCM")
evaluator = dict(type="ReIDMetric", protocol="llcm")
