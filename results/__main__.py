"""Rewrites docs/papers/tables from the summaries. With a workspace, renews those first."""

import argparse

from results import pages, summary


def main() -> None:
    parser = argparse.ArgumentParser("python -m results", description=__doc__)
    parser.add_argument("workspace", nargs="?", help="each of its finished sweeps replaces that summary")
    if workspace := parser.parse_args().workspace:
        print(f"Summarised: {', '.join(summary.renew(workspace)) or 'nothing'}")
    for page, text in pages.filled().items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
