"""Generated sample logs."""

from typing import Any

import pandas as pd

type SampleLog = tuple[pd.DataFrame, dict[str, Any]]  # A generated log, and the settings that suit it.
