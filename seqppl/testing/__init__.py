"""Tests that you can run on a model: that its parts agree, and that its posteriors are calibrated."""

from seqppl.testing.agreement import ModelCheckError, check_model
from seqppl.testing.calibration import calibrate
from seqppl.testing.calibration_result import Calibration

__all__ = ["Calibration", "ModelCheckError", "calibrate", "check_model"]
