"""How well a model does, float against int8, by its task's own metric and in every output."""

from tinykiln.evaluate.anomaly import AnomalyScore
from tinykiln.evaluate.forms import OutputForm, output_forms
from tinykiln.evaluate.noise import NoiseMeter
from tinykiln.evaluate.scorer import Scorer
from tinykiln.evaluate.threshold import fit_anomaly_score
from tinykiln.scores import Scores

__all__ = [
    "AnomalyScore",
    "NoiseMeter",
    "OutputForm",
    "Scorer",
    "Scores",
    "fit_anomaly_score",
    "output_forms",
]
