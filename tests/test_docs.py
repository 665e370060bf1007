import json
import re
import shutil
import subprocess

import pytest

from harness import ROOT, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """As `make run` leaves it, since the examples name an alarm by its number."""
    with serving(tmp_path_factory.mktemp("docs"), "--demo") as running:
        yield running


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("page", ["README.md", "docs/integration.md", "docs/streams.md"])
def test_the_examples_run_as_written(server, page):
    text = (ROOT / page).read_text()
    commands = re.findall(r"^curl .*", text.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) >= 4
    answers = [
        subprocess.check_output(
            command.replace("http://127.0.0.1:8000", server.url) + " --silent --fail --noproxy '*'",
            shell=True,
            cwd=ROOT,
        )
        for command in commands
    ]
    for excerpt in re.findall(r"```json\n(.*?)```", text, re.DOTALL):
        assert json.loads(excerpt)["verdicts"][0]["summary"] == json.loads(answers[0])["verdicts"][0]["summary"]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
