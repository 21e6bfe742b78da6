"""Draw docs/demo.svg from what `lakemend demo` shows on a terminal.

PYTHONPATH=tests/e2e python docs/draw_demo.py
"""

from pathlib import Path
from xml.sax.saxutils import escape

from support.terminal import terminal

COLUMNS, CHARACTER_WIDTH, LINE_HEIGHT, MARGIN = 120, 8, 16, 16


def colour(line: str) -> str:
    if line.startswith(("> ", "$ ")):
        return "#79c0ff"
    return "#6e7681" if line.startswith("+-") else "#e6edf3"


def main() -> None:
    with terminal(["demo"], COLUMNS) as screen:
        lines = ["$ lakemend demo", *screen.read().splitlines()]
    width, height = COLUMNS * CHARACTER_WIDTH + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    # Some viewers collapse plain spaces, and the fixed length keeps the columns aligned in any font.
    texts = [
        f'<text x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT}" fill="{colour(line)}" '
        f'textLength="{len(line) * CHARACTER_WIDTH}">{escape(line).replace(" ", chr(0xA0))}</text>'
        for number, line in enumerate(lines, 1)
        if line
    ]
    font = 'font-family="monospace" font-size="13"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {font}>'
    background = '<rect width="100%" height="100%" rx="6" fill="#0d1117"/>'
    Path(__file__).with_name("demo.svg").write_text("\n".join([start, background, *texts, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()
