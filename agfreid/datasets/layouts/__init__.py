"""Dataset layouts: how a dataset's images and labels are stored on disk."""

from agfreid.datasets.layouts.base import Layout, MetaInfo, Split
from agfreid.datasets.layouts.detect import detect_layout
from agfreid.datasets.layouts.folder import Folder
from agfreid.datasets.layouts.llcm import LLCM
from agfreid.datasets.layouts.regdb import RegDB
from agfreid.datasets.layouts.scan import Scan
from agfreid.datasets.layouts.sysu import SYSU
from agfreid.datasets.layouts.unlabeled import Unlabeled

__all__ = ["LLCM", "SYSU", "Folder", "Layout", "MetaInfo", "RegDB", "Scan", "Split", "Unlabeled", "detect_layout"]
