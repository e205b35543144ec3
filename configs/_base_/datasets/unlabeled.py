dataset = dict(type="Unlabeled", root="data/unlabeled")
evaluator = dict(type="ReIDMetric", protocol="folder")
