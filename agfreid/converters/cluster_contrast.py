"""The releases of ADCA, yangbincv/ADCA, and PGM, zesenwu23/USL-VI-ReID. Both have AGW's keys."""

from agfreid.converters import agw
from agfreid.converters.release import Release

RELEASE = Release(agw.RENAMES, datasets=("sysu", "regdb"), uses_classifier=False)
