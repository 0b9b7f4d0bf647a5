"""The batch results as an SVG bar chart."""

SIDES = {"Expunge": "#2563eb", "direct": "#94a3b8", "task per job": "#cbd5e1"}
TITLES = {"delete_edge": "Edge deletes", "delete_node": "Node deletes", "clear": "Clears"}


def draw(medians):
    parts, y = [], 26
    for kind, rates in medians.items():
        parts.append(f'<text x="16" y="{y}" font-weight="bold">{TITLES[kind]} a second</text>')
        for side, colour in SIDES.items():
            y += 22
            width = 420 * rates[side] / max(rates[name] for name in SIDES)
            parts.append(f'<text x="110" y="{y}" text-anchor="end">{side}</text>')
            parts.append(f'<rect x="120" y="{y - 13}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>')
            parts.append(f'<text x="{128 + width:.0f}" y="{y}">{rates[side]:,.0f}</text>')
        y += 34
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y - 16}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
