"""SIGKILLs a server's processes at random, then audits it: python -m benchmarks.kills [--kills 100] [--seed 0]"""

import argparse
import random
import tempfile
from collections import Counter

from tests import chaos
from tests.processes import Server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    targets = random.Random(arguments.seed).choices(chaos.VICTIMS, k=arguments.kills)
    with tempfile.TemporaryDirectory() as directory, Server(directory, env=chaos.SETTINGS) as server:
        batch_count = chaos.run_chaos_test(server, targets, arguments.seed)
    print(f"Killed: {dict(Counter(targets))}")
    print(f"All {batch_count:,} acknowledged batches and their labels counted once, and no index opened twice.")


if __name__ == "__main__":
    main()
