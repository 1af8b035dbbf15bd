"""The docs' links lead somewhere, and their first examples run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from kit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(name, language):
    text = (ROOT / name).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.M | re.S)


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / link.partition("#")[0] for link in links(PAGES[0])}


def test_the_pages_that_code_and_notebooks_name_exist():
    files = [*ROOT.glob("kit/**/*.py"), *ROOT.glob("notebooks/*.ipynb"), ROOT / "wheels/README.md"]
    text = "".join(file.read_text("utf-8") for file in files)
    named = {ROOT / name for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and named <= set(PAGES)


def test_the_six_lines_of_the_readme(demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_folder, "data")
    shutil.move("data/models", "models")
    variables = {}
    exec("".join(blocks("README.md", "python")), variables)
    assert variables["answer"].to_csv(index=False) == Path("data/truth.csv").read_text()


def test_the_tutorial(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "kit" and main(arguments) == 0
    variables = {}
    exec("".join(blocks("docs/tutorial.md", "python")), variables)
    truth = Path("data/truth.csv").read_text()
    assert Path("results/submission.csv").read_text() == truth
    assert variables["answer"].to_csv(index=False) == truth
    assert variables["pixels"].shape == (8, 1, 128, 96) and variables["labels"].sum() == 4
