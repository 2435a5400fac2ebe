"""Time every route, client call and command at several sizes, and at ten times the rows.

python -m benchmarks.everything [--sizes 100x10 ...] [--only routes|client|commands]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.everything import calls, commands, routes
from benchmarks.everything.scene import Scene
from benchmarks.support.service import running_server
from benchmarks.support.timing import print_table, seconds

SURFACES = {"routes": routes, "client": calls, "commands": commands}
SIZES = [(100, 10), (10_000, 100), (100_000, 100), (50_000, 1_000)]
WARM_UP = (200, 5)


def measure(server, size, surfaces):
    with tempfile.TemporaryDirectory(prefix="scene") as folder:
        scene = Scene.of(server, Path(folder), *size)
        for surface in surfaces:
            SURFACES[surface].run(scene)
        return scene.times


def print_surface(surface, times):
    """The slowest first. `growth` is the time at ten times the rows over the time before."""
    tenfold = [
        (size, (10 * size[0], size[1])) for size in times if (10 * size[0], size[1]) in times
    ]
    names = [name for among, name in next(iter(times.values())) if among == surface]

    def row(name):
        taken = {size: found.get((surface, name)) for size, found in times.items()}
        cells = ["**failed**" if each is None else seconds(each) for each in taken.values()]
        growth = [
            f"{taken[b] / taken[a]:.1f}x" if taken[a] and taken[b] else "" for a, b in tenfold
        ]
        return -max(each or 0 for each in taken.values()), [f"`{name}`", *cells, *growth]

    header = [surface, *(f"{rows:,} × {classes:,}" for rows, classes in times)]
    header += [f"growth from {rows:,} rows" for (rows, _), _ in tenfold]
    print_table(header, (cells for _, cells in sorted(map(row, names))))
    return {name.split()[0] if surface == "commands" else name.split(": ")[0] for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--only", choices=SURFACES)
    options = parser.parse_args()
    surfaces = [options.only] if options.only else list(SURFACES)

    with running_server() as server:
        measure(server, WARM_UP, ["routes"])  # Or the first size would pay for every import.
        times = {size: measure(server, size, surfaces) for size in options.sizes or SIZES}
        for surface in surfaces:
            timed = print_surface(surface, times)
            if missed := SURFACES[surface].expected(server) - timed:
                print(f"**Not timed:** {', '.join(sorted(missed))}\n")
    if any(None in found.values() for found in times.values()):
        raise SystemExit("Some calls failed.")


if __name__ == "__main__":
    main()
