from agfreid.models.methods.aligngan import AlignGAN
from agfreid.models.methods.base import Method, Optimizers, TranslatorSpec, freeze_parameters
from agfreid.models.methods.baseline import Baseline
from agfreid.models.methods.cluster_contrast import ADCA, PGM, ClusterContrast, WhitenedContrast
from agfreid.models.methods.deen import DEEN
from agfreid.models.methods.dns import DNS
from agfreid.models.methods.jsia import JSIA
from agfreid.models.methods.pmt import PMT
from agfreid.structures.batch import Batch

__all__ = [
    "ADCA",
    "DEEN",
    "DNS",
    "JSIA",
    "PGM",
    "PMT",
    "AlignGAN",
    "Baseline",
    "Batch",
    "ClusterContrast",
    "Method",
    "Optimizers",
    "TranslatorSpec",
    "WhitenedContrast",
    "freeze_parameters",
]
