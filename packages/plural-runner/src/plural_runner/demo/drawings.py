"""Draw the demo's floor plans as SVG sheets, from sketches in which each character is a cell.

# wall      w window      d door      dd double door      s sliding door
"""

import re
from collections.abc import Iterator

_CELL = 44
_MARGIN = 70

# Each sheet's title, and its sketch. Capitals are the names of rooms.
PLANS = {
    "A-201": (
        "Offices, level 2",
        """
        ##ww###ww###ww###ww###ww###
        #    #    #    #    #     #
        #MAIL#DESK#DESK#DESK#MEET #
        #    #    #    #    d     #
        ##d####d####d####d####d####
        #                         #
        d        CORRIDOR         d
        #                         #
        ##d#####d#####d######d#####
        #    #     #      #       #
        # WC #STORE#COFFEE# BOARD #
        #    #     #      #       #
        ########ww####ww####www####
        """,
    ),
    "A-101": (
        "Gatehouse",
        """
        ##ww#####w###
        #      #    #
        w DESK d WC #
        #      #    #
        ###d#########
        """,
    ),
    "A-102": (
        "Clinic",
        """
        ##ww####ww####ww###
        #     #     #     #
        # EXAM# EXAM# LAB #
        #     #     #     #
        ###d#####d#####d###
        #                 #
        w     WAITING     d
        #                 #
        ########dd#########
        """,
    ),
    "A-103": (
        "Flat, type B",
        """
        ###ww######s###ww##
        #       #         #
        w  BED  # LIVING  #
        #       d         w
        ###s#####         #
        #       #         #
        # BATH  d KITCHEN #
        #       #         #
        ############d######
        """,
    ),
    "A-104": (
        "Workshop",
        """
        ####www#####www######
        #            #      #
        #            d TOOLS#
        s   MACHINES #      #
        #            ########
        #            #      #
        #            d PAINTw
        #####dd##############
        """,
    ),
    "A-105": (
        "Classroom wing",
        """
        ##www####www####www##
        #      #      #     #
        # ART  d MATHS#MUSIC#
        #      #      #     #
        ###d######d#####d####
        #                   #
        d       HALL        d
        #                   #
        #####www#####www#####
        """,
    ),
}


def draw(sheet: str) -> str:
    title, sketch = PLANS[sheet]
    rows = [line.strip() for line in sketch.strip().splitlines()]
    width, height = len(rows[0]) * _CELL + 2 * _MARGIN, len(rows) * _CELL + 3 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="15" text-anchor="middle">',
        f'<path d="M8 8H{width - 8}V{height - 8}H8z" fill="white" stroke="black"/>',
        *_walls(rows),
        *_openings(rows),
        *_room_names(rows),
        f'<path d="M8 {height - 60}H{width - 8}" stroke="black"/>',
        f'<text x="{width / 2}" y="{height - 26}" font-size="22">{sheet}: {title}</text>',
        "</svg>",
    ]
    return "\n".join(parts) + "\n"


def _centre(cell: float) -> float:
    return _MARGIN + (cell + 0.5) * _CELL


def _is_built(rows: list[str], x: int, y: int) -> bool:
    return 0 <= y < len(rows) and 0 <= x < len(rows[y]) and rows[y][x] in "#wds"


def _walls(rows: list[str]) -> Iterator[str]:
    half = _CELL / 2
    strokes = [
        f"M{_centre(x) - dx * 4} {_centre(y) - dy * 4}l{dx * (half + 4)} {dy * (half + 4)}"
        for y, row in enumerate(rows)
        for x, cell in enumerate(row)
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))
        if cell == "#" and _is_built(rows, x + dx, y + dy)
    ]
    yield f'<path d="{"".join(strokes)}" stroke="black" stroke-width="8"/>'


def _openings(rows: list[str]) -> Iterator[str]:
    number = 0
    for y, row in enumerate(rows):
        for found in re.finditer("dd|[wds]", row):
            kind, x = found[0], found.start()
            turn = 0 if _is_built(rows, x - 1, y) and _is_built(rows, x + 1, y) else 90
            middle = _centre(x + (len(kind) - 1) / 2), _centre(y)
            yield f'<g transform="translate{middle} rotate({turn})" fill="none" stroke="black">'
            yield from (f'<path d="{outline}"/>' for outline in _symbol(kind))
            yield "</g>"
            if kind != "w":
                number += 1
                dx, dy = (-24, 5) if turn else (0, 24)
                at = f'x="{middle[0] + dx}" y="{middle[1] + dy}"'
                yield f'<text {at} font-size="13">D{number:02}</text>'


def _symbol(kind: str) -> Iterator[str]:
    """Yield the outlines of a window, two sliding panels, or each leaf with its swing."""
    full, half = _CELL, _CELL // 2
    if kind == "w":
        yield f"M-{half} -4h{full}v8h-{full}zv4h{full}"
    elif kind == "s":
        yield f"M-{half} -4h{half + 4}v4h-{half + 4}zM{half} 4h-{half + 4}v-4h{half + 4}z"
    else:
        for hinge, side in [(-half, 1)] if kind == "d" else [(-full, 1), (full, -1)]:
            yield f"M{hinge} 0v-{full}a{full} {full} 0 0 {int(side > 0)} {side * full} {full}"


def _room_names(rows: list[str]) -> Iterator[str]:
    for y, row in enumerate(rows):
        for found in re.finditer("[A-Z]+", row):
            x = _centre((found.start() + found.end() - 1) / 2)
            yield f'<text x="{x}" y="{_centre(y) + 5}" fill="#555">{found[0]}</text>'
