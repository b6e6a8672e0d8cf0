"""The floor plan in floor.txt: a dot is a location, and a digit is one with a scanner."""

from pathlib import Path

FOLDER = Path(__file__).parent
LINES = (FOLDER / "floor.txt").read_text().splitlines()
WIDTH, HEIGHT = len(LINES[0]) // 2, len(LINES) // 2
EAST, SOUTH = (1, 0), (0, 1)


def mark(x: int, y: int, side: tuple[int, int] = (0, 0)) -> str:
    """What is drawn at a location, counted from the north-west corner, or on one side of it."""
    return LINES[2 * y + 1 + side[1]][2 * x + 1 + side[0]]


def has_wall(x: int, y: int, side: tuple[int, int]) -> bool:
    return mark(x, y, side) != " "


PLACES = [(x, y) for x in range(WIDTH) for y in range(HEIGHT)]
SCANNERS = dict(sorted((f"s{mark(*place)}", place) for place in PLACES if mark(*place).isdigit()))
# Where the device truly was: out of an office, through the meeting room, and into another office.
_WALK = "1,0 1,0 1,1 1,2 2,2 3,2 4,2 4,3 4,4 5,4 6,4 7,4 8,4 9,4 10,4 10,3 10,2 9,2 8,2 8,1 7,1 7,0"
WALK = [(int(x), int(y)) for x, y in (place.split(",") for place in _WALK.split())]
