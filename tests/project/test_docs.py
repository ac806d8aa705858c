"""The Python blocks and `mlpfast` commands in the docs run as written, in order, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mlpfast

ROOT = Path(__file__).parents[2]
DOCS = "layers own-loss cli datasets inspecting models quantizing"
DOCS += " scaling-out scikit-learn tables tables-deploying training tutorial"
PAGES = ["README.md", *(f"docs/{name}.md" for name in DOCS.split())]
# The fixture that finds a data set without downloading, and how a step asks for that data.
FULL_DATA = {
    "mnist": r"load_mnist\(|^mlpfast .*[ =]mnist\b",
    "fashion_mnist": r"load_fashion_mnist\(|^mlpfast .*[ =]fashion.mnist\b",
}
# Commands go through a shell, so quoting, comments and pipes mean what they do for a reader.
PRELUDE = """
import subprocess as _subprocess, sys as _sys

def _shell(line):
    define = 'mlpfast() { "$0" -m mlpfast "$@"; }; '
    _subprocess.run(["bash", "-eo", "pipefail", "-c", define + line, _sys.executable], check=True)
"""


def steps(markdown):
    """(kind, text) for each Python block and each mlpfast command."""
    for language, body in re.findall(r"^```(\w*)\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield "python", body
        elif language in ("", "sh", "bash", "shell", "console"):
            for line in body.replace("\\\n", " ").splitlines():
                if re.match(r"(\$ )?(python3? -m )?mlpfast ", line):
                    yield "shell", line[line.index("mlpfast ") :]


def run(chosen, folder):
    script = "\n".join(text if kind == "python" else f"_shell({text!r})" for kind, text in chosen)
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": str(Path(mlpfast.__file__).parent.parent)}
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + script], cwd=folder, env=environment, capture_output=True, text=True
    )


def data_needed(text):
    return [fixture for fixture, pattern in FULL_DATA.items() if re.search(pattern, text)]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_as_written(page, tmp_path, request):
    every = list(steps((ROOT / page).read_text(encoding="utf-8")))
    assert every, f"{page} has nothing to run"
    if page == "docs/scaling-out.md":
        pytest.importorskip("dask.distributed")
        pytest.importorskip("dask.dataframe")
    if page == "docs/models.md":
        pytest.importorskip("torch")
    chosen = []
    for kind, text in every:
        if data_needed(text) and "MLPFAST_DATA" not in os.environ:
            break
        for fixture in data_needed(text):
            request.getfixturevalue(fixture)
        chosen.append((kind, text))
    done = run(chosen, tmp_path)
    assert done.returncode == 0, done.stderr
    if chosen != every:
        pytest.skip(f"ran {len(chosen)} of {len(every)} steps; set MLPFAST_DATA for the rest")
    if page == "docs/tutorial.md":
        check_the_tutorial_s_claims(done.stdout, tmp_path)


def check_the_tutorial_s_claims(output, folder):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for figure in ("0.870588", "80.88 %", "1.3892", "0.0469", "0.7424", "-0.1576"):
        assert figure in page
        assert figure in output
    table = re.findall(r"^\| (784-\S+) \| (\S+) \| (\S+ %) \| \S+ \| (\S+) \|", page, re.MULTILINE)
    assert len(table) == 4
    for sizes, count, share, accuracy in table:
        measured = re.search(rf"^{sizes} +{count}  {share}  (\S+)$", output, re.MULTILINE)[1]
        assert float(measured) == pytest.approx(float(accuracy), abs=0.015)
    assert "digit.png\t7\t" in output
    for picture in re.findall(r"\(images/(.*?)\)", page):
        assert (folder / picture).is_file()
        assert (ROOT / "docs/images" / picture).is_file()


@pytest.mark.parametrize(
    "block", ["```sh\nmlpfast inspect 784 | cat  # one size\n```", "```python\n1 / 0\n```"]
)
def test_a_broken_step_is_noticed(block, tmp_path):
    assert run(steps(block), tmp_path).returncode == 1


def test_the_example_script_is_the_tutorial_s_code():
    def code(text):
        return [line for line in text.splitlines() if line and not line.startswith(("#", '"""'))]

    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    blocks = "".join(text for kind, text in steps(page) if kind == "python")
    assert code((ROOT / "examples/tutorial.py").read_text(encoding="utf-8")) == code(blocks)


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
