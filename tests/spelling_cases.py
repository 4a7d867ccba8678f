"""A model that has the same categories by name and by hash, and other ways to write them."""

from functools import cache

import numpy as np
import pandas as pd
from helpers import quick

# Each category, with other spellings that must match it.
SPELLINGS = {
    "07804": ["7804", "7804.0", "+7804", "007804", "7804.00"],
    "0": ["000", "0.0", "false"],
    "1": ["1.0", "TRUE", "yes"],
    "-3": ["-3.0"],
    "2.5": ["2,5", "2.50"],
    "Évry": ["évry", "ÉVRY", "E\u0301vry"],
    "New York": ["NEW YORK", " new york "],
    "aB": [],
    "Ab": [],
    "07": [],
    "7": [],
}
UNKNOWN = ["AB", "ab", "007", "7.0", "78040", "7804.5", "+", ".0", "", "9" * 30]


@cache
def spelling_cases():
    """The model, and rows with every spelling, both of its categories and of unknown ones."""
    random = np.random.default_rng(0)
    which = random.integers(len(SPELLINGS), size=(2, 600))
    texts = np.array([*SPELLINGS])[which]
    frame = pd.DataFrame({"thing": texts[0], "user_name": texts[1]})
    labels = which.sum(axis=0) + random.normal(size=600)
    model = quick(frame, labels, categorical=["thing", "user_name"], audit=False)
    asked = [text for own, others in SPELLINGS.items() for text in (own, *others)] + UNKNOWN
    return model, pd.DataFrame({"thing": asked, "user_name": asked})
