"""An edge gateway: many pumps, little memory, and a power cut that changes nothing.

The pumps are simulated. On a real gateway the readings would come from a bus or a broker, and
`streamrrcf watch` would do all of this without any code.
"""

import tempfile

import numpy as np

from streamrrcf import Fleet

PUMPS = [f"pump-{index:02}" for index in range(12)]
MINUTES = 900
MINUTES_PER_UPLOAD = 60
MEMORY_BUDGET = 3 * 2**20  # holds only some of the pumps


def generate_upload(start):
    """An hour of readings from every pump, in order of time. One bearing fails at minute 800."""
    minutes = np.repeat(np.arange(start, start + MINUTES_PER_UPLOAD), len(PUMPS))
    pumps = np.tile(PUMPS, MINUTES_PER_UPLOAD)
    rng = np.random.default_rng(start)
    readings = {
        "pressure": rng.normal(4.0, 0.05, len(pumps)),
        "vibration": rng.normal(1.2, 0.1, len(pumps)),
    }
    readings["vibration"][(pumps == "pump-07") & (minutes >= 800)] += 2.5
    return minutes, pumps, readings


def process_upload(fleet, start):
    minutes, pumps, readings = generate_upload(start)

    def print_alarm(row, explanation):
        channel, contribution = next(iter(explanation.items()))
        print(
            f"minute {minutes[row]}, {pumps[row]}: {channel} is {contribution.direction} at "
            f"{readings[channel][row]:.2f}, where {contribution.expected:.2f} was expected"
        )

    fleet.process_many(pumps, readings, on_alarm=print_alarm, t=minutes * 60)


def run_gateway(state_directory, power_failure_minute=None):
    with Fleet(state_directory, memory_budget=MEMORY_BUDGET, seed=0) as fleet:
        first_minute = fleet.note or 0
        print(f"starting at minute {first_minute}, with {len(fleet)} pumps known")
        for start in range(first_minute, MINUTES, MINUTES_PER_UPLOAD):
            process_upload(fleet, start)
            if start == power_failure_minute:
                print(f"power cut, with the hour from minute {start} not yet in a checkpoint")
                fleet.close(checkpoint=False)
                return
            # The offset is stored with the detectors, so no reading is learned twice or never.
            fleet.note = start + MINUTES_PER_UPLOAD
            fleet.checkpoint()
        print(f"done: {fleet.detector('pump-07').n_seen} readings from each pump")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        run_gateway(directory, power_failure_minute=480)
        run_gateway(directory)
