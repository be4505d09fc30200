from setuptools import Distribution
from toy import ROOT

PACKAGES = ("bert_flax", "classic_embeddings", "tasks")


def test_an_install_has_every_file_of_the_packages(monkeypatch):
    """The other tests run in the checkout, where a file that setup.cfg forgets is still found."""
    monkeypatch.chdir(ROOT)
    distribution = Distribution({"script_name": "setup.py"})
    distribution.parse_config_files()
    build = distribution.get_command_obj("build_py")
    build.ensure_finalized()
    installed = {file for _, _, file in build.find_all_modules()}
    for _, folder, _, names in build.get_data_files_without_manifest():
        installed.update(f"{folder}/{name}" for name in names)

    present = {
        str(path.relative_to(ROOT))
        for package in PACKAGES
        for path in (ROOT / package).rglob("[!.]*")
        if path.is_file() and not {"__pycache__", "runs"} & set(path.relative_to(ROOT).parts)
    }
    assert present - installed == set()
