import base64
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.image
import pyarrow as pa
import pytest

import rlcore
from tests.helpers import QUICK, offers, offers_config

pytestmark = pytest.mark.renders
HOSTILE = '<script>document.title="owned"</script> $\\frac{ & 日本'


def trained(name, evaluate=True):
    rows = offers().to_pylist()
    for row in rows:
        row["allowed"] = [HOSTILE if each == "a" else each for each in row["allowed"]]
        row["action"], row["<b>x</b>"] = HOSTILE if row["action"] == "a" else row["action"], row["x"]
    return rlcore.train(
        offers_config(pa.Table.from_pylist(rows), features=["<b>x</b>"]),
        QUICK | {"run.evaluate": evaluate, "run.dir": name},
    )


def test_the_page_is_self_contained_and_labels_stay_text(cli):
    runs = [trained("first"), trained("second", evaluate=False)]
    assert cli("report", *(run.dir for run in runs), "--out", "both.html")[0] == 0
    page = Path("both.html").read_text()
    assert "2 policies compared" in page and "&lt;script&gt;" in page
    assert "<script" not in page and "<b>x" not in page and not re.search(r"https?://", page)
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert len(images) == page.count("src=") > 10
    texts = [node.text or "" for image in images for node in ElementTree.fromstring(base64.b64decode(image)).iter()]
    assert any(text.startswith(HOSTILE[:20]) for text in texts)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="needs chromium on PATH")
def test_a_browser_shows_the_verdict_first(tmp_path):
    run = trained("run")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    browser = [
        "chromium",
        "--headless",
        *quiet,
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--window-size=1100,900",
    ]
    page = (run.dir / "report.html").as_uri()
    document = subprocess.run(
        [*browser, "--dump-dom", page], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert "<title>Policy report" in document
    assert re.search("<h1>(.*?):", document)[1].lower() == run.evaluation.verdict
    subprocess.run(
        [*browser, f"--screenshot={tmp_path / 'page.png'}", page], capture_output=True, check=True, timeout=120
    )
    pixels = (matplotlib.image.imread(tmp_path / "page.png")[:, :, :3] * 255).round()
    assert (pixels == [0x25, 0x63, 0xEB]).all(2).sum() > 200  # the charts' blue
