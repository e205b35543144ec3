dataset = dict(type="Folder", root="data/people")
evaluator = dict(type="ReIDMetric", protocol="folder")
