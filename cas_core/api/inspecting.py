"""What fails: the methods of `Study` about one model's classes and images in one domain."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.class_table import class_table
from cas_core.analysis.classes.images import image_features, image_table
from cas_core.api.reading import Opened, domain_of
from cas_core.jobs.explaining import explained, record_of


class Inspecting(Opened):
    def classes(self, learner: str, domain: str | None = None, **setting: Any) -> pd.DataFrame:
        """How a model does on each class of a domain, and how far its circuit drifts there.

        Parameters
        ----------
        learner : str
            The model.
        domain : str, optional
            Any of the study's domains. By default, all of the model's sources.
        **setting
            `k`, `epsilon`, `kernel` and `effect`.

        Returns
        -------
        pandas.DataFrame
            A row a `class`: its `images`, its `recall`, and the class that it is most often
            `confused_with`, which takes `confused_share` of it. `drift` is the mean from the
            sources, and `drifting` says whether it is clear of the `noise`.

            `attrs["basis"]` is "measured", "estimated" (without labels) or "sources".
            `attrs["reason"]` says why a column is NaN.

        Examples
        --------
        >>> study = open_study("demo")
        >>> study.classes(study.advice()["learner"], "street").sort_values("recall")
        """
        with self._reading() as study:
            found = study.learner(learner)
            where = None if domain is None else domain_of(found, domain)
            return class_table(study, found, where, study.setting(**setting))

    def predictions(self, learner: str, domain: str) -> pd.DataFrame:
        """A model's answer to each image of a domain; of a source, to its validation images.

        Parameters
        ----------
        learner : str
            The model.
        domain : str
            Any of the study's domains.

        Returns
        -------
        pandas.DataFrame
            A row an image: its `path`, the `predicted` class, the model's `confidence`, and its
            `label` if it has one. `doubt`, the estimated chance that the answer is wrong, sees no
            label.

        Examples
        --------
        >>> study = open_study("demo")
        >>> study.predictions(study.advice()["learner"], "street").nlargest(10, "doubt")
        """
        with self._reading() as study:
            found = study.learner(learner)
            return image_table(study, found, domain_of(found, domain))

    def features(self, learner: str, domain: str) -> NDArray[np.float32]:
        """What a model's last layer reads of each image.

        Parameters
        ----------
        learner : str
            The model.
        domain : str
            Any of the study's domains.

        Returns
        -------
        numpy.ndarray, shape (images, width)
            A row for each row of `predictions`. The study stores them at half precision.

        Examples
        --------
        >>> study = open_study("demo")
        >>> model = study.advice()["learner"]
        >>> labels = study.predictions(model, "street")["label"]
        >>> study.features(model, "street")[labels == "digit 3"].mean(axis=0)
        """
        with self._reading() as study:
            found = study.learner(learner)
            return image_features(study, found, domain_of(found, domain))

    def explain(self, class_name: str, domain: str, learner: str | None = None) -> dict[str, Any]:
        """The units that carry a class's fall on a new domain, as `cas explain` gives them.

        It is a diagnosis, not a repair.

        Parameters
        ----------
        class_name : str
            The class.
        domain : str
            A held-out or assessed domain.
        learner : str, optional
            By default, the model to take for this domain.

        Returns
        -------
        dict
            The class's `source_recall` and `recall`; its `restored_recall` with 5 % of the units
            restored, and the `false_positive_rate` then; and `random_recall`, with as many random
            ones. `units` is a table with a row a `unit`, its `share` of the fall and a `caption`.
            `curve` is a table of the same test for other numbers of units.

            `verdict` is "carried", "spread thin" or "no fall". `basis` is "measured" or, without
            labels, "estimated".

        Examples
        --------
        >>> study = open_study("demo")
        >>> study.explain("digit 3", "street")["units"].head()
        """
        with self._reading() as study:
            return record_of(study, explained(study, class_name, domain, learner))
