"""Draw docs/speed.svg: `python benchmarks/chart.py "the floor=208" "mixlake=47" … > docs/speed.svg`."""

import sys
from html import escape

LEFT, WIDTH, ROW = 230, 440, 30


def main() -> None:
    bars = [(label, float(value)) for label, _, value in (argument.rpartition("=") for argument in sys.argv[1:])]
    size = f'width="{LEFT + WIDTH + 60}" height="{ROW * (len(bars) + 1) + 14}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1c2230">')
    print(f'<rect {size} fill="white"/><text x="{LEFT}" y="22" font-weight="bold">MB of text a second</text>')
    for row, (label, value) in enumerate(bars, 1):
        top, width = row * ROW + 6, max(1, round(WIDTH * value / max(each for _, each in bars)))
        colour = "#3366c4" if label.startswith("mixlake") else "#9aa3b2"
        print(f'<text x="{LEFT - 10}" y="{top + 16}" text-anchor="end">{escape(label)}</text>')
        print(f'<rect x="{LEFT}" y="{top}" width="{width}" height="22" fill="{colour}"/>')
        print(f'<text x="{LEFT + width + 8}" y="{top + 16}">{value:g}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
