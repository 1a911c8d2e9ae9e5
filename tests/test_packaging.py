"""The wheel, which is built through the symbolic links in feedmesh/."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD_COMMAND = [sys.executable, "-m", "build", "--no-isolation"]


def test_wheel_has_one_import_name_and_runs_beside_a_users_own_sim_module(tmp_path):
    # Without `--wheel`, the wheel is built from the sdist, so this covers both.
    subprocess.run([*BUILD_COMMAND, "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    assert [path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"] == ["feedmesh"]

    script = "import feedmesh; print(feedmesh.__file__, feedmesh.simulate('catch-up').passed)"
    for name in ("sim", "actors", "transport"):
        (tmp_path / f"{name}.py").write_text(script)
    output = subprocess.check_output(
        [sys.executable, "sim.py"], cwd=tmp_path, env={"PYTHONPATH": str(site_directory)}, text=True
    )
    assert output == f"{site_directory / 'feedmesh/__init__.py'} True\n"


def test_build_from_a_checkout_without_symlinks_fails_and_names_the_cause(tmp_path):
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "feedmesh").mkdir()
    (tmp_path / "feedmesh/actors").write_text("../actors")
    process = subprocess.run([*BUILD_COMMAND, "--wheel", tmp_path], capture_output=True, text=True)
    assert process.returncode != 0
    assert "feedmesh/actors must be a symbolic link" in process.stdout + process.stderr
