"""Printing figures as the Markdown tables that the docs hold."""


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def percent(share, digits=1):
    return "" if share is None else f"{100 * share:.{digits}f}%"
