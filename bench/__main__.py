"""Limber's benchmarks. They print Markdown tables; docs/performance.md gives the method."""

import argparse
import logging
import warnings

import torch

from bench import (
    against_jax,
    costs,
    from_python,
    ops,
    recursion,
    speed,
    streams,
    together,
    warm_start,
)

SUITES = {
    suite.__name__: suite
    for suite in (
        speed.workloads,
        speed.files,
        against_jax.jax,
        speed.shapes,
        speed.narrow,
        ops.ops,
        costs.startup,
        warm_start.switch,
        costs.scaling,
        costs.memory,
        recursion.relay,
        from_python.python,
        streams.streams,
        together.together,
    )
}


def main() -> None:
    listing = "\n".join(f"  {name:10} {suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"suites:\n{listing}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("suite", nargs="?", choices=SUITES, default="workloads")
    parser.add_argument("names", nargs="*", help="workloads to run (default: all that suit)")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    SUITES[args.suite](args.names)


main()
