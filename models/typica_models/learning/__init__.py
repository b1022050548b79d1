"""Continual learners and classifiers. They depend on neither the service nor a clock."""

from typica_models.learning.auto import AutoLearner
from typica_models.learning.class_sums import ClassSums
from typica_models.learning.classification import Classification
from typica_models.learning.classifier import Classifier
from typica_models.learning.cult import CultLearner
from typica_models.learning.ircl import IrclLearner
from typica_models.learning.learner import Learner, compute_reservoir_capacity

__all__ = [
    "AutoLearner",
    "ClassSums",
    "Classification",
    "Classifier",
    "CultLearner",
    "IrclLearner",
    "Learner",
    "compute_reservoir_capacity",
]
