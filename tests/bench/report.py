"""Results as a table, as JSON and as an SVG chart."""
import json
import os
import platform
from html import escape


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counts(sample):
    """What a mount of Penstock did for one run."""
    def count(name, what):
        each = f" ({figure(sample.counters[name] / sample.operations)} each)" \
            if sample.operations > 1 else ""
        return f"{sample.counters[name]:,} {what}{each}"

    fetched = sample.counters["read_bytes"]
    share = f" ({fetched / sample.bytes:.2f}x what was read)" if sample.bytes else ""
    if sample.counters["fuse_read_bytes"]:
        share += f", {figure(sample.counters['fuse_read_bytes'] / 1e6)} asked for by the kernel"
    return (f"{count('requests', 'round trips')}, {count('fuse_requests', 'FUSE requests')}, "
            f"{figure(fetched / 1e6)} MB fetched{share}")


class Table:
    """Printed a line at a time, as races end."""

    def __init__(self, rows, contenders, runs, goals):
        self.goals = goals
        self.columns = list(dict.fromkeys(self.column(each) for each in contenders))
        self.products = [each.name for each in contenders if each.role == "product"]
        self.title_width = max(len(row.title) for row in rows)
        print(f"Median of {runs} ± half the range. A peer runs as installed or tuned (*), "
              "whichever was faster.")
        self.line("", "", "", self.columns, "to best peer" if self.products else "")

    @staticmethod
    def column(contender):
        return contender.name if contender.role == "product" else contender.family

    @staticmethod
    def cell(entry):
        if entry.failure:
            return "failed"
        mark = "*" if entry.contender.name == f"{entry.contender.family}-tuned" else ""
        return f"{mark}{figure(entry.median)} ±{entry.spread:3.0%}"

    def line(self, title, backing, unit, cells, verdict):
        cells = (cell.rjust(max(len(name), 13)) for cell, name in zip(cells, self.columns))
        print(f"{title:{self.title_width}}  {backing:5} {unit:7}", *cells, f" {verdict}".rstrip(),
              flush=True)

    def add(self, race):
        cells = {self.column(entry.contender): self.cell(entry) for entry in race.entries}
        row, products = race.row, race.standing("product")

        def ratios(of):
            return " ".join(f"{ratio:5.2f}x" for entry in products if (ratio := of(entry)))

        verdict, held = ratios(race.ratio), ratios(race.ratio_to_yardstick)
        if held:
            verdict += f"{';' * bool(verdict)} {held} {getattr(row.against, 'name', row.against)}"
        if (held if row.against else verdict) and self.goals and row.goal:
            verdict += f" (goal {row.goal:.2g}x)"
        if near := ratios(race.ratio_to_limit):
            verdict += f"{';' * bool(verdict)} {near} bare"
        self.line(row.title, race.backing, row.unit.name,
                  [cells.get(name, "-") for name in self.columns], verdict)
        if streams := [f"{entry.contender.name} {figure(entry.last.stream_rate / 1e6)}"
                       for entry in race.standing() if entry.last.stream_rate]:
            print("    the stream, in MB/s:", ", ".join(streams))
        for entry in products:
            if entry.last.counters:
                print(f"    {entry.contender.name}: {counts(entry.last)}",
                      *[f"(goal: {row.aim})"] * bool(row.aim), flush=True)


def describe(race, entry):
    if entry.failure:
        return {"failure": entry.failure}
    return {"role": entry.contender.role, "median": entry.median, "spread": entry.spread,
            "runs": entry.figures, "ratio_to_best_peer": race.ratio(entry),
            "ratio_to_yardstick": race.ratio_to_yardstick(entry), "last_run": vars(entry.last)}


def as_json(races, settings):
    return json.dumps({
        "machine": {"kernel": platform.release(), "cores": os.cpu_count()},
        "settings": settings,
        "rows": [{"row": race.row.name, "title": race.row.title, "backing": race.backing,
                  "unit": race.row.unit.name,
                  "contenders": {entry.contender.name: describe(race, entry)
                                 for entry in race.entries}} for race in races],
    }, indent=2) + "\n"


def as_chart(races):
    """One bar for each row and backing: Penstock as a multiple of the best peer."""
    order = list(dict.fromkeys(race.row.name for race in races))
    bars = [(race, entry, race.ratio(entry))
            for race in sorted(races, key=lambda race: order.index(race.row.name))
            for entry in race.standing("product") if race.best_peer()]
    backings = list(dict.fromkeys(race.backing for race in races))
    left, top, pitch, width = 330, 48, 20, 900
    scale = 300 / max([1, *(ratio for _, _, ratio in bars)])
    bottom = top + pitch * len(bars)

    def text(x, y, words, anchor="start"):
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [text(width / 2, 20, "Penstock as a multiple of the best peer (longer is better)",
                   "middle"), text(left + scale, top - 8, "1x", "middle")]
    for number, (race, entry, ratio) in enumerate(bars):
        y = top + pitch * number
        colour = ("#1f6fb2", "#6fb1e0")[backings.index(race.backing) % 2]
        best = race.best_peer()
        shapes += [
            text(left - 8, y + 12, f"{race.row.title} ({race.backing})", "end"),
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.1f}" height="16" fill="{colour}"/>',
            text(left + max(ratio, 1) * scale + 6, y + 12,
                 f"{ratio:.1f}x: {figure(entry.median)} {race.row.unit.name}, "
                 f"{best.contender.family} {figure(best.median)}"),
        ]
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>', *shapes,
        f'<path d="M{left + scale:.1f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        "</svg>\n"])
