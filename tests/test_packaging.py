"""The package as users install it, outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pydicom
import pytest

from tests.programs import Orthanc, Service
from tests.slides import report_items

UV = Path(sys.executable).with_name("uv")
PACKAGES = "dicom_io", "plugins", "service"


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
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


def environment_with(folder, *requirements):
    run(UV, "venv", "--python", sys.executable, folder)
    run(UV, "pip", "install", "--python", folder, "--constraint", "constraints.txt", *requirements)
    return folder / "bin"


@pytest.fixture(scope="module")
def clean(wheel, tmp_path_factory):
    """The programs of an environment with the wheel, and none of its extras."""
    folder = tmp_path_factory.mktemp("clean") / "venv"
    yield environment_with(folder, wheel, "pip", "pytest")
    shutil.rmtree(folder)


def test_the_demo_runs_from_a_clean_install(clean, tmp_path):
    printed = run(clean / "slidelane", "demo", cwd=tmp_path)
    picture = tmp_path / "slidelane-demo/phantom/overlay.jpg"
    for expected in "this is a phantom", "received 14 result objects", "Lesion 1:", str(picture):
        assert expected in printed
    assert picture.stat().st_size > 50_000


def test_it_installs_from_a_git_url(repository, tmp_path):
    programs = environment_with(tmp_path / "venv", f"git+{repository.as_uri()}")
    assert "phantom 1.1.0" in run(programs / "slidelane", "plugins", cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")


def test_the_example_plugin_serves_and_changes_no_other_model(clean, pyramid, tmp_path):
    example = shutil.copytree("examples/example-ink", tmp_path / "example")
    imported = re.findall(
        r"slidelane[.\w]*(?= import)", "".join(map(Path.read_text, example.rglob("*.py")))
    )
    assert set(imported) == {"slidelane.plugins"}

    def phantom_results(out):
        run(clean / "slidelane", "analyze", pyramid[0].parent, "--model", "phantom", "--out", out)
        findings = json.loads((out / "pyramid/findings.json").read_text()) | {"seconds": None}
        maps = [pydicom.dcmread(out / f"pyramid/{one}-0.dcm") for one in ("mask", "probability")]
        return findings, [(one.SOPInstanceUID, one.PixelData) for one in maps]

    before = phantom_results(tmp_path / "before")
    run(UV, "build", "--wheel", "--python", sys.executable, cwd=example)
    run(UV, "pip", "install", "--python", clean.parent, *example.glob("dist/*.whl"))
    assert phantom_results(tmp_path / "after") == before

    with Orthanc(tmp_path / "orthanc").running() as pacs:
        settings = {"model": "example-ink", "pacs": pacs.address}
        with Service(tmp_path, program=clean / "slidelane", **settings) as service:
            assert service.send(pyramid).status == "lesions-found"
        (report,) = pacs.instances("SR")
    (share,) = report_items(report, "Share of the tissue that is tumour")
    assert 20 < share.MeasuredValueSequence[0].NumericValue < 45
    assert "1 passed" in run(clean / "pytest", "-k", "under_ink", cwd=example)


def test_the_tutorial_runs_as_written(clean, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", Path("docs/plugin-tutorial.md").read_text(), re.S)
    script = f'PATH="{clean}:$PATH"\n{"".join(blocks)}'
    printed = run("bash", "-e", "-c", script, cwd=tmp_path)
    for expected in "2 passed", "acme-lung, from acme-lung 0.1.0", "ok      model acme-lung":
        assert expected in printed
    card = (tmp_path / "acme-lung/acme_lung/models/acme-lung/MODEL_CARD.md").read_text()
    assert ("Say here where your slides come from" in card, "out of fold" in card) == (True, True)
