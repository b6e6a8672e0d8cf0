"""Write bluetooth.btl from the floor plan, and scans.csv from a walk through the building."""

import random
import textwrap

from floor import EAST, FOLDER, HEIGHT, LINES, SCANNERS, SOUTH, WALK, WIDTH, has_wall

# A scanner's chance to see the device, by its distance in locations.
DETECTION = {0: 0.95, 1: 0.8, 2: 0.5}
BITS = (WIDTH + HEIGHT).bit_length()

PROGRAM = """\
// Bluetooth localization, after Evers, Fokkinga and Apers. generate.py wrote this from floor.txt.
// The state is a location (x, y), counted from the north-west corner. A digit is a scanner.
//
{floor}

fun wall_east(x: {int}, y: {int}) {{
  match y with {{
{east}
  }}
}}

fun wall_south(x: {int}, y: {int}) {{
  match y with {{
{south}
  }}
}}

// The device stays, or tries one of four headings. A wall keeps it where it is.
fun move(x: {int}, y: {int}) {{
  match discrete(0.2, 0.2, 0.2, 0.2, 0.2) with {{
  | 0 -> (x, y)
  | 1 -> if wall_east(x, y) then (x, y) else (x + 1, y)
  | 2 -> if wall_south(x, y) then (x, y) else (x, y + 1)
  | 3 -> if x == 0 || wall_east(x - 1, y) then (x, y) else (x - 1, y)
  | 4 -> if y == 0 || wall_south(x, y - 1) then (x, y) else (x, y - 1)
  }}
}}

fun gap(a: {int}, b: {int}) {{ if a < b then b - a else a - b }}

// Whether the scanner at (x, y) sees a device that is here. Walls do not stop radio.
fun sees(x: {int}, y: {int}, here: ({int}, {int})) {{
  match gap(x, fst here) + gap(y, snd here) with {{
{detection}
  | _ -> false
  }}
}}

fun initial() {{ (uniform({bits}, 0, {width}), uniform({bits}, 0, {height})) }}

fun step(state: ({int}, {int})) {{
  let here = move(fst state, snd state) in
{scanners}
  here
}}
"""


def program() -> str:
    return PROGRAM.format(
        floor=textwrap.indent("\n".join(LINES), "//   "),
        int=f"int({BITS})",
        bits=BITS,
        width=WIDTH,
        height=HEIGHT,
        east=_walls(EAST),
        south=_walls(SOUTH),
        detection="\n".join(f"  | {gap} -> flip {chance}" for gap, chance in DETECTION.items()),
        scanners="\n".join(
            f"  let {name} = sees({x}, {y}, here) in" for name, (x, y) in SCANNERS.items()
        ),
    )


def _walls(side: tuple[int, int]) -> str:
    """A match arm for each row, which lists its walls or its openings, whichever are fewer."""
    arms = []
    for y in range(HEIGHT):
        walls = [f"x == {x}" for x in range(WIDTH) if has_wall(x, y, side)]
        openings = [f"x != {x}" for x in range(WIDTH) if not has_wall(x, y, side)]
        if len(walls) < len(openings):
            test = " || ".join(walls) or "false"
        else:
            test = " && ".join(openings) or "true"
        arms.append(f"  | {y if y < HEIGHT - 1 else '_'} -> {test}")
    return "\n".join(arms)


def scans() -> str:
    draw = random.Random(0)
    lines = [",".join(["t", *SCANNERS])]
    for step, (x, y) in enumerate(WALK, 1):
        gaps = [abs(x - at_x) + abs(y - at_y) for at_x, at_y in SCANNERS.values()]
        seen = [str(draw.random() < DETECTION.get(gap, 0)).lower() for gap in gaps]
        lines.append(",".join([str(step), *seen]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (FOLDER / "bluetooth.btl").write_text(program())
    (FOLDER / "scans.csv").write_text(scans())
