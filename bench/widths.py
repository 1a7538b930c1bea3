"""One timed process that recognises lines of 100 different widths. Prints JSON."""

import argparse
import json
import random
import statistics
from pathlib import Path

import numpy as np

from decode import timed
from peer import SESSIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("who", choices=SESSIONS)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--repeat", action="store_true", help="time the second run of each width")
    arguments = parser.parse_args()
    session = SESSIONS[arguments.who](arguments.model, arguments.threads)
    line = np.load(arguments.model.with_suffix("") / "0.npz")["x"]
    times = []
    for width in [320, *random.Random(0).sample(range(160, 640), 100)]:
        feeds = {"x": np.ascontiguousarray(np.tile(line, 2)[..., :width])}
        if arguments.repeat:
            session.run(None, feeds)
        times.append(timed(session.run, None, feeds)[0])
    print(json.dumps({"request_ms": statistics.mean(times[1:])}))


if __name__ == "__main__":
    main()
