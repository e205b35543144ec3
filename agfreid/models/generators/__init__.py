from agfreid.models.generators.residual import ResidualGenerator
from agfreid.models.generators.style import StyleGenerator

__all__ = ["ResidualGenerator", "StyleGenerator"]
