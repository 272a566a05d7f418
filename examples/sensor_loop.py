"""One sample at a time, with a line of output when an incident opens and when it closes.

The pump is simulated. Its flow follows a cycle, its pressure sensor drops out for three seconds,
and at 08:25 a valve sticks for 20 seconds. The values go in unscaled: the detector normalizes them.
"""

import math
import random
from datetime import datetime, timedelta

from streamrrcf import StreamRRCF

START_TIME = datetime(2025, 3, 3, 8)


def read_pump(duration_seconds=2000):
    rng = random.Random(0)
    for second in range(duration_seconds):
        flow = 30 + 3 * math.sin(second / 15) + rng.gauss(0, 0.3)
        pressure = 4 + rng.gauss(0, 0.05)
        if 1500 <= second < 1520:
            pressure += 1.5
        sample = {"flow": flow, "pressure": None if 900 <= second < 903 else pressure}
        yield START_TIME + timedelta(seconds=second), sample


def print_incident(incident):
    print("opened" if incident.is_open else "closed", incident)


def main():
    detector = StreamRRCF(quiet_period=timedelta(minutes=1), seed=0)
    for time, sample in read_pump():
        detector.process_one(sample, t=time, on_incident=print_incident)


if __name__ == "__main__":
    main()
