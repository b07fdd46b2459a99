"""The package as users install it, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

UV = Path(sys.executable).with_name("uv")
PACKAGES = "dicom_io", "plugins", "service"


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, free of earlier builds."""
    folder = tmp_path_factory.mktemp("repository")
    for package in PACKAGES:
        shutil.copytree(package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(file, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-m",
        "Test",
        cwd=folder,
    )
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(UV, "build", "--wheel", "--python", sys.executable, cwd=repository)
    (built,) = repository.glob("dist/*.whl")
    return built


def test_the_wheel_holds_the_tree_under_one_name(repository, wheel):
    tree = run("git", "ls-files", *PACKAGES, cwd=repository).split()
    packed = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert sorted(packed) == sorted(f"slidelane/{name}" for name in tree)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_clean_install(repository, wheel, tmp_path, source):
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    run(UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(
        UV,
        "pip",
        "install",
        "--python",
        tmp_path / "venv",
        "--constraint",
        "constraints.txt",
        requirement,
    )
    printed = run(tmp_path / "venv/bin/slidelane", "demo", cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")
    picture = tmp_path / "slidelane-demo/phantom/overlay.jpg"
    for expected in "this is a phantom", "received 14 result objects", "Lesion 1:", str(picture):
        assert expected in printed
    assert picture.stat().st_size > 50_000
