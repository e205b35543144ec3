from pathlib import Path

from setuptools import find_packages, setup

PROJECT_ROOT = Path(__file__).parent


def read_requirements(name: str) -> list[str]:
    return (PROJECT_ROOT / "requirements" / f"{name}.txt").read_text().split()


config_directories = sorted(
    {path.parent.relative_to(PROJECT_ROOT).parts for path in (PROJECT_ROOT / "configs").rglob("*.py")}
)

setup(
    name="agfreid",
    version="0.1.0",
    description="A toolbox for visible-infrared person re-identification",
    long_description=(PROJECT_ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=find_packages(include=["agfreid*"]) + [".".join(("agfreid", *parts)) for parts in config_directories],
    package_dir={"agfreid": "agfreid", "agfreid.configs": "configs"},
    package_data={"agfreid.visualization": ["templates/*"], "": ["metafile.yml"]},
    install_requires=read_requirements("runtime"),
    extras_require={
        "onnx": read_requirements("onnx"),
        "video": read_requirements("video"),
        "dev": read_requirements("dev") + read_requirements("onnx") + read_requirements("video"),
    },
    entry_points={"console_scripts": ["agfreid = agfreid.cli.main:main"]},
)
