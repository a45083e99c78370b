"""Score the first finding of `diagnose` against the labels in diagnose_reports.csv.

    python benchmarks/diagnose_accuracy.py FOLDER [--part PART] [--misses]

The texts are other people's, so only their links are kept here. Save each report in FOLDER as
OWNER--REPOSITORY--NUMBER.txt, with its title first, after "# ".

The labels are model-labelled. `cause` has several, parted by |, where the thread does not tell them
apart. `basis` is what the label rests on: the replies (`thread`), the report alone (`text`), or
`none` if the report shows no cause, so that `unrecognised` is right. The rules were tuned on
the part `tuning`, so its score says nothing of new reports.
"""

import argparse
import csv
from collections import Counter
from pathlib import Path

from extmatrix.analysis.diagnose import diagnose_text

LABELS = Path(__file__).with_name("diagnose_reports.csv")
VERDICTS = ("right", "wrong", "generic", "silent")


def file_name(link):
    *_, owner, repository, _, number = link.split("/")
    return f"{owner}--{repository}--{number}.txt"


def verdict(found, labels):
    if found in labels:
        return "right"
    return {None: "silent", "unrecognised": "generic"}.get(found, "wrong")


def main():
    with LABELS.open(encoding="utf-8") as file:
        labelled = list(csv.DictReader(file))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=sorted({r["part"] for r in labelled}), default="tuning")
    parser.add_argument("--misses", action="store_true", help="list the reports that are not right")
    options = parser.parse_args()

    rows = [row for row in labelled if row["part"] == options.part]
    counts = {basis: Counter() for basis in ("thread", "text", "none", "all")}
    for row in rows:
        path = options.folder / file_name(row["link"])
        if not path.exists():
            parser.error(f"{path} is missing: save {row['link']} there")
        findings = diagnose_text(path.read_text(encoding="utf-8"))
        found = findings[0].cause if findings else None
        result = verdict(found, row["cause"].split("|"))
        counts[row["basis"]][result] += 1
        counts["all"][result] += 1
        if options.misses and result != "right":
            print(f"{result:8}{path.name}: {found}, labelled {row['cause']}")
    for basis, count in counts.items():
        shares = (f"{count[v]} {v} ({count[v] / (count.total() or 1):.0%})" for v in VERDICTS)
        print(f"{basis:8}{count.total():4} reports: {', '.join(shares)}")


if __name__ == "__main__":
    main()
