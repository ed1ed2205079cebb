"""The guides' commands run on a few images, and every task's report shows in a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from binding import BUILD
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
import guides  # noqa: E402

# What the browser made of a page.
PROBE = """<script>addEventListener("load", () => {
  const drawn = [...document.querySelectorAll("img, svg")];
  document.title = JSON.stringify({
    drawn: drawn.length,
    broken: drawn.filter(x => x.naturalWidth === 0 || x.getBoundingClientRect().width < 8).length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    fetched: performance.getEntriesByType("resource").length,
    nonsense: (document.body.innerText.match(/\\b(nan|null|inf)\\b/gi) || []).length,
  });
});</script>"""


@pytest.fixture(scope="module")
def work(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("guides")
    guides.lay_out(folder, data, most=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{BUILD / 'cli'}{os.pathsep}{os.environ['PATH']}")
        yield folder


@pytest.fixture(scope="module")
def outputs(work):
    return {c: guides.run(c, work) for page in guides.PAGES for c in guides.commands(page)}


def words(text):
    return re.findall(r"[a-z][a-z_]+", text)


@pytest.mark.parametrize("page", guides.PAGES)
def test_a_guides_commands_print_what_it_shows(page, outputs):
    """Numbers and answers differ with the data, so only each output's first words are compared."""
    text = (guides.DOCS / f"guides/{page}.md").read_text()
    shown = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", text, re.MULTILINE)
    assert shown
    for command, output in shown:
        assert set(words(output.split("\n")[0])[:2]) <= set(words(outputs[command])), command


def test_every_link_of_the_manual_leads_somewhere():
    pages = [guides.DOCS.parent / "README.md", *guides.DOCS.rglob("*.md")]
    broken = []
    for page in pages:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert len(pages) > 20 and not broken


def train_on_list(work, name, header, cells):
    photos = sorted((work / "flowers").rglob("*.jpg"))
    rows = [f"{photo.relative_to(work)},{cells(i)}" for i, photo in enumerate(photos)]
    (work / f"{name}.csv").write_text("\n".join([header, *rows]))
    guides.run(f"whet finetune resnet18:width=12% {name}.csv --size 32 -o {name}", work)


@pytest.mark.parametrize(
    "run", ["flower-model", "part-model", "cell-model", "washer-scores", "tags", "widths"]
)
def test_a_report_shows_whole_in_a_browser(run, work, outputs):
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is missing")
    if run == "tags":
        train_on_list(work, run, "file,tags", lambda i: ["red", "red;tall", "tall"][i % 3])
    if run == "widths":
        train_on_list(work, run, "file,width_mm", lambda i: i / 4)
    page = work / f"{run}.html"
    page.write_text((work / run / "report.html").read_text() + PROBE)
    options = f"--headless --no-sandbox --window-size=1100,1600 --user-data-dir={work / 'browser'}"
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    browser = ["chromium", *options.split(), *offline, f"--screenshot={page}.png", "--dump-dom"]
    shown = subprocess.run([*browser, page.as_uri()], capture_output=True, text=True, timeout=120)
    facts = json.loads(re.search(r"<title>(.*)</title>", shown.stdout)[1])
    assert facts.pop("drawn") > 0
    assert facts.pop("overflow") <= 0
    assert facts == {"broken": 0, "fetched": 0, "nonsense": 0}
    assert len(Image.open(f"{page}.png").getcolors(1 << 24)) > 100
