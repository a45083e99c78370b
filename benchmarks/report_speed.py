"""How long a report of 2,000 made-up cells takes to write, and to open in Chromium.

    python benchmarks/report_speed.py

Exits 1 if it takes longer than 2 s to open.
"""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from extmatrix.reports.render import earlier_runs, write_reports

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reports.render import chromium, samples

TARGET_SECONDS = 2
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write(root, extensions, pythons):
    """A night with a baseline and three nights of history. Returns its page and the seconds."""
    nights = [samples.night(day, extensions, pythons) for day in (7, 8, 9, 10)]
    for index, night in enumerate(nights[:-1]):
        samples.save(root / str(index), night, logs=False)
    run = samples.with_baseline(*nights[-2:])
    folder = samples.save(root / "tonight", run)
    start = time.perf_counter()
    write_reports(folder, run, earlier_runs(folder))
    return folder / "index.html", time.perf_counter() - start


def seconds_to_open(browser, path, cells):
    """From navigation to the first frame that holds the whole grid, in a new tab."""
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(PAINTED)
    seconds = time.perf_counter() - start
    assert page.locator("#grid a").count() == cells
    page.close()
    return seconds


def main():
    sizes = {
        80: (("lltm", "sort"), ("3.12",)),
        2000: (("sort", *(f"op{n}" for n in range(9))), ("3.10", "3.11", "3.12", "3.13", "3.14")),
    }
    opened = {}
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = chromium.launch(playwright)
        for cells, axes in sizes.items():
            page, writing = write(Path(scratch, str(cells)), *axes)
            opened[cells] = median(seconds_to_open(browser, page, cells) for _ in range(5))
            print(
                f"{cells:5} cells: {page.stat().st_size / 1e6:.2f} MB, written in {writing:.1f} s, "
                f"opens in {opened[cells]:.2f} s (median of 5)"
            )
    print(f"25 times the cells take {opened[2000] / opened[80]:.1f} times as long to open")
    return opened[2000] > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
