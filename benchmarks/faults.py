"""The faults that benchmarks/calibration.py simulates sweeps under.

The simulation itself is in tests/support/fault_simulation.py.
"""

from tests.support.fault_simulation import FAST_S, Fault, simulate_fault

__all__ = ["INTERRUPTIONS", "LOST_ANSWERS", "REAL_DIFFERENCES", "simulate_fault"]

INTERRUPTIONS = [
    Fault("no fault"),
    Fault("no fault, N = 100", samples=100),
    Fault("one kill", kills=1),
    Fault("one kill, N = 100", samples=100, slots=64, kills=1),
    Fault("three kills", kills=3),
    Fault("one kill, N = 3,000, 4 at a time", samples=3000, slots=4, kills=1),
    Fault("a lost worker or dropped connections", losses=1),
    Fault("two of those and two kills", kills=2, losses=2),
    Fault("analysis in mid-run", samples=1000, kills=1, mid_run=True),
]
LOST_ANSWERS = [
    Fault("70% of slow calls end in an error", slow_fail=0.7),
    Fault("the same, N = 100", samples=100, slow_fail=0.7),
    Fault("the same, among 30% instant errors", slow_fail=0.7, instant_fail=0.3),
    Fault("20% of slow calls end in an error", samples=100, slow_fail=0.2),
    Fault(
        "blue takes a fifth longer, and 70% fail", slow_fail=0.7, slow_s=1.2 * FAST_S, spread=0.02
    ),
    Fault("connections break at any moment", samples=100, flaky_s=2, slow_s=2, spread=0.8),
    Fault("slow calls time out", slow_time_out=1.0),
    Fault("the cap cuts 41% of the Actor's replies", slow_capped=0.82),
]
REAL_DIFFERENCES = [
    Fault("a real difference", mentalizer_red=0.8),
    Fault("through 30% instant errors", mentalizer_red=0.8, instant_fail=0.3),
    Fault("through 5% unreadable replies", mentalizer_red=0.8, unreadable=0.05),
]
