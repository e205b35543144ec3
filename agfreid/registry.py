"""The registries of the components that a config can name by `type`."""

from mmengine import registry as root
from mmengine.registry import Registry

BACKBONES = Registry("backbone", scope="agfreid", locations=["agfreid.models.backbones"])
GENERATORS = Registry("generator", scope="agfreid", locations=["agfreid.models.generators"])
DISCRIMINATORS = Registry("discriminator", scope="agfreid", locations=["agfreid.models.discriminators"])
ATTENTIONS = Registry("attention block", scope="agfreid", locations=["agfreid.models.trunks.attention"])
HEADS = Registry("head", scope="agfreid", locations=["agfreid.models.heads"])
LOSSES = Registry("loss", scope="agfreid", locations=["agfreid.models.losses"])
CLUSTERERS = Registry("clusterer", scope="agfreid", locations=["agfreid.clustering.clusterers"])
MATCHERS = Registry("matcher", scope="agfreid", locations=["agfreid.clustering.matchers"])
MEMORIES = Registry("memory", scope="agfreid", locations=["agfreid.models.memories"])
PROTOCOLS = Registry("protocol", scope="agfreid", locations=["agfreid.evaluation.protocols"])
RERANKERS = Registry("re-ranker", scope="agfreid")  # `build_reranker` imports the built-in one

# Other mmengine projects can name these as "agfreid.<type>".
MODELS = Registry("model", parent=root.MODELS, scope="agfreid", locations=["agfreid.models.methods"])
DATASETS = Registry("dataset", parent=root.DATASETS, scope="agfreid", locations=["agfreid.datasets.layouts"])
SAMPLERS = Registry("sampler", parent=root.DATA_SAMPLERS, scope="agfreid", locations=["agfreid.datasets.samplers"])
TRANSFORMS = Registry("transform", parent=root.TRANSFORMS, scope="agfreid", locations=["agfreid.datasets.transforms"])
EVALUATORS = Registry("evaluator", parent=root.METRICS, scope="agfreid", locations=["agfreid.evaluation.metric"])
HOOKS = Registry("hook", parent=root.HOOKS, scope="agfreid", locations=["agfreid.engine.hooks"])
LOOPS = Registry("loop", parent=root.LOOPS, scope="agfreid", locations=["agfreid.engine.loops"])
