"""Installed outside the checkout, the package is whole."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(tmp_path, route):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    if route == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--target", site
    run(sys.executable, "-m", "pip", "install", *flags, package)

    for folder, installed in (
        ("nattack_core", ""),
        ("kernels", "kernels"),
        ("adapters", "adapters"),
    ):
        for file in (path for path in (source / folder).rglob("*") if path.is_file()):
            assert (site / "nattack_core" / installed / file.relative_to(source / folder)).is_file()
    place = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    code = "import nattack_core.kernels as k; print(k.__file__)"
    assert run(sys.executable, "-c", code, **place).startswith(str(site))
    assert json.loads(run(site / "bin" / "nattack", "demo", "--json", **place))["broken"] > 50


@pytest.mark.parametrize("system", ["linux", "win32", "darwin"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "AMD64", "ARM64", "arm64"])
def test_each_platform_gets_one_build_of_onnx_runtime(system, machine):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["gpu"])
    platform = {"sys_platform": system, "platform_machine": machine}
    builds = {r.name for r in wanted if "onnxruntime" in r.name and r.marker.evaluate(platform)}
    assert len(builds) == 1


def test_the_readme_example_runs(capsys):
    code = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    exec(code, names := {})
    assert len(names["examples"]) > 50
    assert capsys.readouterr().out.startswith("Broke")
