"""Simulated repeated visits, and R's answers on them; `reference/correlated.R` makes both."""

import json
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
R = json.loads((HERE / "reference" / "correlated.json").read_text())
VISITS = pd.read_csv(HERE / "data" / "visits.csv")
