"""check.py PLIMSOLL: what was built, stored and scripted with each release still works with this binary.

Runs each release's commands.txt, and holds the JSON fields and the flags of its help pages against today's.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path


def fields(value, path=""):
    """Paths of the fields that every such document has; labels and resources are data."""
    if isinstance(value, list):
        return {field for each in value for field in fields(each, path)}
    if not isinstance(value, dict) or path.endswith(("labels", "addresses", "capacity", "allocatable")):
        return set()
    return {field for name, each in value.items() for field in {f"{path}.{name}"} | fields(each, f"{path}.{name}")}


def lost(before, after):
    now = fields(after)
    parents = {field.rpartition(".")[0] for field in now}
    return sorted(field for field in fields(before) - now if field.rpartition(".")[0] in parents)


def flags(text):
    return set(re.findall(r"--[a-z][a-z-]+|env: [A-Z_]+", text))


def faults(binary, release):
    def run(words):
        command = [binary if word == "plimsoll" else word for word in words]
        return subprocess.run(command, check=False, cwd=release, capture_output=True, text=True, timeout=120)

    for line in (release / "commands.txt").read_text().splitlines():
        if line.startswith("#"):
            continue
        command, _, expected = line.partition(" > ")
        done = run(shlex.split(command))
        if done.returncode:
            yield f"{command}: exit {done.returncode}: {done.stderr.strip()[-200:]}"
        elif expected and (gone := lost(json.loads((release / expected).read_text()), json.loads(done.stdout))):
            yield f"{command}: lost {gone}"
    for page in sorted((release / "help").iterdir()):
        if gone := flags(page.read_text()) - flags(run([*page.stem.split("-"), "--help"]).stdout):
            yield f"{page.stem}: lost {sorted(gone)}"


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    releases = [path for path in Path(__file__).resolve().parent.iterdir() if path.is_dir()]
    found = [
        f"{release.name}: {fault}"
        for release in releases
        for fault in faults(str(Path(sys.argv[1]).resolve()), release)
    ]
    print("\n".join(found) or f"{len(releases)} releases still work")
    sys.exit(bool(found))


main()
