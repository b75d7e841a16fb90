import numpy as np
import pytest

from codeprint.reporting.calibration import Reliability


def test_calibration_error_weighs_each_bin_by_its_rows():
    confidence, right = np.array([1.0, 0.92, 0.96, 0.55]), np.array([True, True, False, True])
    assert Reliability.of(confidence, right).error == pytest.approx((3 * (0.96 - 2 / 3) + 0.45) / 4)
