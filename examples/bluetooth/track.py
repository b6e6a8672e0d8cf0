"""Follow a device through the scans, and draw its track: python track.py [PICTURE]."""

import csv
import sys
from ast import literal_eval

import numpy as np
from floor import EAST, FOLDER, HEIGHT, PLACES, SCANNERS, SOUTH, WALK, WIDTH, has_wall
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import pg_bayes

Beliefs = list[dict[str, float]]


def main(picture: str = "track.png") -> None:
    program = pg_bayes.load(FOLDER / "bluetooth.btl")
    with (FOLDER / "scans.csv").open() as file:
        scans = [{name: row[name] for name in SCANNERS} for row in csv.DictReader(file)]

    figure = Figure(figsize=(6.4, 6.2), layout="constrained")
    upper, lower = figure.subplots(2)
    show(upper, "Filtered: from the scans so far", program.filter(scans))
    show(lower, "Smoothed: from all the scans", program.smooth(scans))
    figure.legend(*lower.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(picture, dpi=100)
    print(f"Wrote {picture}")


def show(axes: Axes, title: str, beliefs: Beliefs) -> None:
    likeliest = [literal_eval(max(belief, key=belief.__getitem__)) for belief in beliefs]
    right = sum(place == truth for place, truth in zip(likeliest, WALK, strict=True))
    print(f"{title}: the likeliest location is the true one in {right} of {len(WALK)} steps")

    visits = np.zeros((HEIGHT, WIDTH))
    for belief in beliefs:
        for place, probability in belief.items():
            x, y = literal_eval(place)
            visits[y, x] += probability
    axes.imshow(visits, cmap="Blues", vmin=0, vmax=3)
    draw_floor(axes)
    axes.plot(*np.transpose(WALK), color="#6b7280", linestyle="--", label="true walk")
    # The small shift keeps both tracks in sight where they agree.
    track = np.transpose(likeliest) + 0.12
    axes.plot(*track, "o-", color="#c2410c", markersize=4, label="likeliest location")
    axes.set_title(title, loc="left")


def draw_floor(axes: Axes) -> None:
    wall = {"color": "black", "linewidth": 2, "clip_on": False}
    axes.plot([-0.5, -0.5, WIDTH - 0.5], [HEIGHT - 0.5, -0.5, -0.5], **wall)
    for x, y in PLACES:
        if has_wall(x, y, EAST):
            axes.plot([x + 0.5, x + 0.5], [y - 0.5, y + 0.5], **wall)
        if has_wall(x, y, SOUTH):
            axes.plot([x - 0.5, x + 0.5], [y + 0.5, y + 0.5], **wall)
    marks = np.transpose([*SCANNERS.values()]) - 0.25
    axes.plot(*marks, "^", color="#0f766e", markersize=8, label="scanner")
    axes.set_axis_off()


if __name__ == "__main__":
    main(*sys.argv[1:])
