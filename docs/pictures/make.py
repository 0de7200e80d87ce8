"""Make the pictures in this folder from real runs.

    python docs/pictures/make.py
    python docs/pictures/make.py REFERENCE WORSE DATA

The first draws `failure.png` and `gallery.png`, and needs the Hugging Face hub. The second draws
`detectors.png` from two detectors and their data; the README's are those of `examples/shapes.py`,
with its default epochs and with 3. Both need Chromium and the DejaVu fonts.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from playwright.sync_api import Browser, sync_playwright
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).parent
DINOV2 = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"

FAILING_SUITE = f"""
images: [sample:chelsea, sample:astronaut]
checks: {{pca: {{}}, features: {{}}, health: {{}}}}
models:
  dinov2-s:
    source: hf:{DINOV2}
    revision: {REVISION}
    checkpoint: ../model.safetensors
"""
GALLERY_SUITE = f"""
size: 448
images: [sample:chelsea, sample:astronaut, sample:coffee]
checks: {{health: {{}}}}
models:
  dinov2-b: {{source: "hf:facebook/dinov2-base"}}
  dinov2-s: {{source: "hf:{DINOV2}", revision: {REVISION}}}
  dinov2-s-registers: {{source: "hf:facebook/dinov2-with-registers-small"}}
  vit-b-classifier: {{source: "hf:google/vit-base-patch16-224", size: 224}}
"""

THEME = TerminalTheme(
    background=(15, 18, 22),
    foreground=(228, 232, 238),
    normal=[
        (15, 18, 22),
        (255, 112, 118),
        (92, 207, 131),
        (233, 185, 73),
        (108, 178, 255),
        (224, 150, 245),
        (102, 204, 224),
        (228, 232, 238),
    ],
)
# At this size a character is 10 by 19 pixels, so block characters join with no seam.
TERMINAL = """<meta charset="utf-8"><pre style="display: inline-block; margin: 0; padding: 20px;
background: {background}; color: {foreground}; font: 16.6px/19px 'DejaVu Sans Mono'">{code}</pre>"""

KEEP_LOST = """for (const each of document.querySelectorAll(".compared"))
    if (!each.querySelector("svg .lost")) each.remove();
for (const fold of document.querySelectorAll(".changes details")) fold.open = true;"""


def vitcheck(folder: Path, *arguments: str, status: int = 0) -> str:
    terminal = {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "COLUMNS": "88"}
    environment = {**os.environ, **terminal, "TTY_INTERACTIVE": "0", "PYTHONUTF8": "1"}
    environment.pop("NO_COLOR", None)
    done = subprocess.run(
        [sys.executable, "-m", "vitcheck", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode != status:
        sys.exit(f"vitcheck exited {done.returncode}, not {status}:\n{done.stdout}{done.stderr}")
    return done.stdout


def save(screenshot: bytes, name: str) -> None:
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    # Dropping low bits shrinks a smooth map without the bands that a palette gives it.
    for bits in (8, 7, 6, 5):
        ImageOps.posterize(picture, bits).save(HERE / name, optimize=True)
        if (HERE / name).stat().st_size < 400_000:
            return


def failure(browser: Browser, folder: Path) -> None:
    """Record DINOv2-S, then check a checkpoint that has lost one LayerScale of block 6."""
    (folder / "suites/dinov2.yaml").write_text(FAILING_SUITE, encoding="utf-8")
    weights = load_file(hf_hub_download(DINOV2, "model.safetensors", revision=REVISION))
    save_file(weights, folder / "model.safetensors")
    vitcheck(folder, "record", "suites/dinov2.yaml")
    weights["encoder.layer.6.layer_scale1.lambda1"][:] = 1
    save_file(weights, folder / "model.safetensors")
    output = vitcheck(folder, "run", "suites/dinov2.yaml", status=1)

    console = Console(file=io.StringIO(), record=True)
    shown = Text.from_ansi(f"$ vitcheck run suites/dinov2.yaml\n\n{output.rstrip()}")
    console.print(shown, soft_wrap=True)
    page = browser.new_page()
    page.set_content(console.export_html(theme=THEME, code_format=TERMINAL, inline_styles=True))
    save(page.locator("pre").screenshot(), "failure.png")


def gallery(browser: Browser, folder: Path) -> None:
    (folder / "suites/gallery.yaml").write_text(GALLERY_SUITE, encoding="utf-8")
    vitcheck(folder, "run", "suites/gallery.yaml", "--html", "report.html")
    page = browser.new_page(viewport={"width": 858, "height": 1000})
    page.goto((folder / "report.html").as_uri())
    save(page.locator(".gallery").screenshot(), "gallery.png")


def detectors(browser: Browser, folder: Path, reference: str, worse: str, data: str) -> None:
    """The first image with a lost object, as the page of `compare` draws it."""
    file = folder / "report.html"
    vitcheck(Path(), "compare", reference, worse, "--images", data, "--html", str(file), status=1)
    page = browser.new_page(viewport={"width": 1000, "height": 1000})
    page.goto(file.as_uri())
    page.evaluate(KEEP_LOST)
    parts = (page.locator(f".changes {part}").first for part in (".keys", ".compared"))
    top, bottom = (part.bounding_box() for part in parts)
    height = bottom["y"] + bottom["height"] - top["y"]
    clip = {
        "x": bottom["x"] - 8,
        "y": top["y"] - 8,
        "width": bottom["width"] + 16,
        "height": height + 16,
    }
    save(page.screenshot(clip=clip, full_page=True), "detectors.png")


def main() -> None:
    if len(paths := sys.argv[1:]) not in (0, 3):
        sys.exit(__doc__)
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        (Path(name) / "suites").mkdir()
        browser = playwright.chromium.launch(executable_path=chromium)
        if paths:
            detectors(browser, Path(name), *paths)
        else:
            failure(browser, Path(name))
            gallery(browser, Path(name))


if __name__ == "__main__":
    main()
