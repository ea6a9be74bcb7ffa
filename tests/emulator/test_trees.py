"""Tree ensembles: trained ones as they are exported, and small ones that are written out."""

import pytest
from sklearn import ensemble
from support.scikit import SMALL, check_estimator


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_a_forest_on_a_core(core):
    check_estimator(ensemble.RandomForestClassifier(**SMALL), "four", on=[core], target=core)
