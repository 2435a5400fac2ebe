"""Run in MCGrad's own environment: fit and predict each case in the folder that is named."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from mcgrad.methods import MCGrad

for path in sorted(Path(sys.argv[1]).glob("*.fit.parquet")):
    fit, new = pd.read_parquet(path), pd.read_parquet(str(path).replace(".fit.", ".new."))
    segments = [name for name in fit.columns if name not in ("probability", "label")]
    columns = {"categorical_feature_column_names": segments}
    start = time.perf_counter()
    model = MCGrad().fit(fit, "probability", "label", **columns)
    seconds = time.perf_counter() - start
    probabilities = model.predict(new, "probability", **columns)
    np.savez(str(path).replace(".fit.parquet", ".npz"), p=probabilities, seconds=seconds)
