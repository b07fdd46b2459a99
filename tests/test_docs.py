import re
from pathlib import Path

import typer

from slidelane.service.cli import app

PAGES = [*Path().glob("*.md"), *Path("docs").glob("*.md")]


def test_every_command_is_documented():
    manual = "".join(map(Path.read_text, PAGES))
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`{name}`" in Path("docs/getting-started.md").read_text()
        for inner in set(getattr(command, "commands", ())) - {"list"}:
            assert f"{name} {inner}" in manual


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', page.read_text()):
            name, _, anchor = target.partition("#")
            path = page.parent / (name or page.name)
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [
                    re.sub(r"[^\w-]", "", one.lower().replace(" ", "-")) for one in headings
                ]
