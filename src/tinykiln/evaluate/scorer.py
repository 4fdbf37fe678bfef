"""Scores a model batch by batch, keeping a few numbers for each sample."""

from collections.abc import Sequence

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.base import Task
from tinykiln.evaluate import metrics
from tinykiln.evaluate.likeness import Likeness
from tinykiln.evaluate.noise import NoiseMeter, Spread
from tinykiln.ir import Array
from tinykiln.scores import MAX_SILENT_DROP, Metric, Scores

MAX_CONFUSION_CLASSES = 100
NEAR_CHANCE_SKILL = 0.2
ALARMING_DROP = 0.2
"""A drop this large draws a warning, even on too few samples to prove it."""
DROWNED_VARIATION = 0.5


class Scorer:
    """The task's metric comes from the first output, and SQNR from all of them."""

    def __init__(self, task: Task, class_names: Sequence[str] | None = None) -> None:
        self._task = task
        self._class_names = list(class_names or ())
        self._meter = NoiseMeter()
        self._samples = 0
        self._width = 0
        self._float: list[Array] = []
        self._int8: list[Array] = []
        self._labels: list[Array] = []
        self._likeness: list[Likeness] = []
        self._targets = Spread()

    def add(
        self,
        float_outputs: list[Array] | None,
        int8_outputs: list[Array],
        labels: Array | None,
        inputs: list[Array],
    ) -> None:
        """Take one batch, all in float and as the source model has it.

        `float_outputs` is None for a model that came as int8. Class labels are output indices.
        """
        count = len(int8_outputs[0])
        self._width = int8_outputs[0][0].size
        if labels is not None:
            labels = self._checked(np.asarray(labels), count)
        if float_outputs is not None:
            self._require_finite(float_outputs)
            self._likeness = self._likeness or [Likeness() for _ in float_outputs]
            outputs = zip(self._likeness, float_outputs, int8_outputs, strict=True)
            for likeness, exact, approximate in outputs:
                self._meter.add(exact, approximate)
                likeness.add(_rows(exact), _rows(approximate))
            self._float.append(self._summary(float_outputs[0], labels, inputs[0]))
        self._int8.append(self._summary(int8_outputs[0], labels, inputs[0]))
        self._samples += count

    def result(self) -> Scores:
        """Warns of a model that is near chance, and of a large drop that is not proven."""
        if not self._samples:
            raise InputError("There are no samples to evaluate on. Give the test split some.")
        summaries = [np.concatenate(parts) for parts in (self._float, self._int8) if parts]
        if self._task == "classification":
            scores = self._classification(summaries)
        elif not self._labels:
            scores = self._against_float()
        elif self._task == "anomaly":
            scores = self._anomaly(summaries)
        else:
            variance = self._targets.variance
            scores = self._compare("rmse", [metrics.rmse(each, variance) for each in summaries])
        if scores.near_chance:
            model, value = ("float", scores.float_value) if self._float else ("int8", None)
            warn(
                f"The {model} model is near chance: its {scores.metric} is "
                f"{scores.int8_value if value is None else value:.3g} on {self._samples:,} "
                "samples. Check that the preprocessing, the data layout and the order of the "
                "labels are those that it was trained with."
            )
        if (scores.drop or 0) > ALARMING_DROP and not scores.drop_beyond_noise:
            warn(
                f"The int8 model loses {100 * (scores.drop or 0):.0f} points, but on "
                f"{self._samples:,} samples that may be chance. Evaluate it on more."
            )
        return scores.model_copy(update={"sqnr_db": self._meter.sqnr_db if self._float else None})

    def _require_finite(self, outputs: list[Array]) -> None:
        finite = np.all([np.isfinite(_rows(output)).all(axis=1) for output in outputs], axis=0)
        if not finite.all():
            raise InputError(
                f"The float model gives NaN or infinity for evaluation sample "
                f"{self._samples + int(finite.argmin())}. Check that sample and the preprocessing."
            )

    def _checked(self, labels: Array, count: int) -> Array:
        """Keep and return the labels: one row of targets, or one class index, for each sample."""
        rows = _rows(labels)
        if self._task in ("regression", "forecasting"):
            if rows.shape[1] != self._width:
                raise InputError(
                    f"Each target has {rows.shape[1]} values, but the model's first output has "
                    f"{self._width}. Check the dataset's targets, and that task is {self._task}."
                )
            self._targets.add(rows)
            self._labels.append(np.empty((count, 0)))
            return rows
        if rows.shape[1] == self._width > 1 and (np.count_nonzero(rows, axis=1) == 1).all():
            rows = rows.argmax(axis=1, keepdims=True)
        if rows.shape[1] != 1 or (rows != np.round(rows)).any():
            raise InputError(
                f"Task {self._task} needs one whole-number label for each sample. "
                "If the labels are values to predict, set task: regression."
            )
        indices = rows[:, 0].astype(np.int64)
        outside = indices[(indices < 0) | (indices >= self._classes)]
        if self._task == "classification" and outside.size:
            raise InputError(
                f"The data has label {outside[0]}, but the model tells {self._classes} classes "
                f"apart, 0 to {self._classes - 1}. Check that the model and the data belong "
                "together, or set task to regression, forecasting or anomaly."
            )
        self._labels.append(indices)
        return indices

    @property
    def _classes(self) -> int:
        return max(self._width, 2)

    def _summary(self, output: Array, labels: Array | None, source: Array) -> Array:
        """One number for each sample: a class, a score or a squared error."""
        rows = _rows(output)
        if self._task == "classification":
            return rows[:, 0] if self._width == 1 else np.asarray(rows.argmax(axis=1))
        if labels is None:
            return np.zeros(len(rows))
        if self._task != "anomaly":
            return np.asarray(np.square(rows - labels).mean(axis=1))
        if self._width == 1:
            return rows[:, 0]
        if self._width == source[0].size:
            return np.asarray(np.square(rows - _rows(source)).mean(axis=1))
        if self._width == 2:
            return np.asarray(rows[:, 1 - self._normal_class] - rows[:, self._normal_class])
        raise InputError(
            f"Task anomaly needs an output that is a score or a reconstruction of the "
            f"{source[0].size} input values, but the model's has {self._width}. Set another task."
        )

    @property
    def _normal_class(self) -> int:
        names = [name.casefold() for name in self._class_names]
        return names.index("normal") if "normal" in names else 0

    def _classification(self, predictions: list[Array]) -> Scores:
        if self._width == 1:
            is_probability = predictions[0].min() >= 0 and predictions[0].max() <= 1
            threshold = 0.5 if is_probability else 0.0
            predictions = [(each > threshold).astype(np.int64) for each in predictions]
        same = predictions[0] == predictions[-1]
        agreement = float(same.mean()) if self._float else None
        if not self._labels:
            if agreement is None:
                return Scores(samples=self._samples, metric="agreement")
            beyond_noise = metrics.is_beyond_noise(1.0 - same)
            # Near-ties flip without harm, so disagreement alone does not show a collapse.
            collapsed = 1 - agreement > MAX_SILENT_DROP and self._likeness[0].loses_classes()
            return Scores(
                samples=self._samples,
                metric="agreement",
                float_value=1.0,
                int8_value=agreement,
                drop=1 - agreement,
                drop_beyond_noise=beyond_noise,
                collapsed=collapsed and beyond_noise,
                agreement=agreement,
            )
        labels, classes = np.concatenate(self._labels), self._classes
        names = self._class_names[:classes]
        details: dict[str, object] = {
            "agreement": agreement,
            "class_names": names + [str(index) for index in range(len(names), classes)],
        }
        if classes <= MAX_CONFUSION_CLASSES:
            details["int8_confusion"] = metrics.confusion(predictions[-1], labels, classes)
            if self._float:
                details["float_confusion"] = metrics.confusion(predictions[0], labels, classes)
        measures = [metrics.top1(each, labels, classes) for each in predictions]
        return self._compare("top-1", measures).model_copy(update=details)

    def _anomaly(self, scores: list[Array]) -> Scores:
        anomalous = np.concatenate(self._labels) != self._normal_class
        if anomalous.all() or not anomalous.any():
            warn(
                "AUC needs both normal and anomalous test samples, so the model is judged "
                "against its float outputs. Add the missing kind to the test data."
            )
            return self._against_float()
        return self._compare("auc", [metrics.auc(each, anomalous) for each in scores])

    def _against_float(self) -> Scores:
        if not self._float:
            return Scores(samples=self._samples, metric="sqnr")
        # By the worst output, which a larger one would otherwise hide.
        losses = max((each.noise_shares() for each in self._likeness), key=np.mean)
        share, beyond_noise = min(float(losses.mean()), 1.0), metrics.is_error_beyond_noise(losses)
        if share <= MAX_SILENT_DROP and self._likeness[0].share_of_variation > DROWNED_VARIATION:
            warn(
                "The float model's output varies so little between samples that int8 hardly "
                f"follows it: the noise is {self._likeness[0].share_of_variation:.0%} of its "
                "variance. If that variation matters, train the model on centred targets."
            )
        return Scores(
            samples=self._samples,
            metric="sqnr",
            int8_value=self._meter.sqnr_db,
            drop=share,
            drop_beyond_noise=beyond_noise,
            collapsed=beyond_noise and share > MAX_SILENT_DROP,
        )

    def _compare(self, metric: Metric, measures: list[metrics.Measure]) -> Scores:
        """`measures` holds the float model's, if there is one, and then the int8 model's."""
        source, int8 = measures[0], measures[-1]
        losses = source.points - int8.points
        test = metrics.is_error_beyond_noise if metric == "rmse" else metrics.is_beyond_noise
        beyond_noise = test(losses)
        return Scores(
            samples=self._samples,
            metric=metric,
            float_value=source.value if self._float else None,
            int8_value=int8.value,
            drop=float(losses.mean()) if self._float else None,
            drop_beyond_noise=beyond_noise,
            collapsed=beyond_noise and round(float(losses.mean()), 12) > MAX_SILENT_DROP,
            near_chance=source.skill < (0.0 if metric == "rmse" else NEAR_CHANCE_SKILL),
        )


def _rows(batch: Array) -> Array:
    return np.asarray(batch, dtype=np.float64).reshape(len(batch), -1)
