"""The choice between a camera model and a drift model for a new environment."""

from typica_models.detection.camera.frame_checks import is_fixed_camera
from typica_models.detection.camera.model import CameraModel
from typica_models.detection.drift.model import DriftModel
from typica_models.detection.model import EnvironmentModel, ModelUpdate
from typica_models.detection.options import TrackerOptions
from typica_models.detection.steps import StepWindow
from typica_models.verdict import ChangeCause


def fit_streamed_model(window: StepWindow, options: TrackerOptions, opened_by: ChangeCause) -> EnvironmentModel:
    if not options.inspect and (options.patrol or is_fixed_camera(window)):
        return CameraModel.fit(window, opened_by=opened_by)
    return DriftModel.fit(window.rows, window.cell_mask)


def fit_enrolled_model(window: StepWindow, options: TrackerOptions) -> ModelUpdate:
    if not options.inspect and is_fixed_camera(window):
        return ModelUpdate(CameraModel.fit(window, is_enrolled=True))
    return DriftModel.fit_enrolled(window)
