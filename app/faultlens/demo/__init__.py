"""The melt-spinning demo.

`normal.csv` holds the 27 measured rows of Kuo and colleagues' study. `simulated_faults.csv` is
simulated: it follows the study's design with invented effects, and says nothing about the real machine.
"""

from pathlib import Path

NAME = "melt-spinning"
STREAM = "melt-spinning-demo"
ALPHA = 0.05  # the study's
NORMAL = Path(__file__).with_name("normal.csv")
SIMULATED_FAULTS = Path(__file__).with_name("simulated_faults.csv")
# The one fault row that the study prints. Its cause was the gear pump temperature and the take-up speed.
FAULT_ROW = {
    "fineness": 265,
    "breaking_strength": 3.1,
    "breaking_elongation": 665.57,
    "resilience_modulus": 9.16,
}
