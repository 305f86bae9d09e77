"""The methods of `Study` that change it, one for each command."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cas_core.analysis.models.advice import assessed
from cas_core.analysis.models.briefing import Briefing
from cas_core.api.reading import Opened
from cas_core.api.working import as_flags, work
from cas_core.spec.requests.assessing import AssessRequest


class Changing(Opened):
    def assess(
        self, folder: str | Path, learner: str | None = None, **flags: Any
    ) -> dict[str, Any]:
        """Run the models on a new folder of images, with or without labels, as `cas assess` does.

        The folder becomes a domain of the study, which every other method takes by its name.

        Parameters
        ----------
        folder : str or Path
            Loose images, or a subfolder for each class.
        learner : str, optional
            The model to report on. By default, the one to take there.
        **flags
            The command's other flags, such as `name` for the domain, or `device`.

        Returns
        -------
        dict
            The keys of `advice`; whether the folder is `labelled`; the files `skipped`; and as
            DataFrames the model's `predictions` and `drift`, and every model's `scores`.

        Examples
        --------
        >>> found = open_study("demo").assess("new_images", name="night")
        >>> found["learner"], found["accuracy"], found["failing"]
        """
        given = as_flags(flags | {"study": self.name, "folder": folder, "learner": learner})
        request = AssessRequest.parse(**given)
        work(self._workspace, request)
        with self._reading() as study:
            named = study.learner(learner) if learner else None
            return assessed(Briefing(study, request.domain, named=named))

    def repair(
        self,
        domain: str,
        learner: str | None = None,
        labels: str | Path | None = None,
        *,
        random_sample: bool = False,
        no_circuits: bool = False,
    ) -> dict[str, Any]:
        """Make a new model from an old one and a domain's images, as `cas repair` does.

        Parameters
        ----------
        domain : str
            A held-out or assessed domain.
        learner : str, optional
            The model to start from, which stays as it is. By default, the one to take there.
        labels : str or Path, optional
            A CSV file with the columns `path` and `class`. The study keeps these labels.
        random_sample : bool, default False
            The images in `labels` were drawn at random, so their labels may measure accuracy.
        no_circuits : bool, default False
            Do not measure the new model's circuits.

        Returns
        -------
        dict
            `learner`, the new model's id, or None with a `reason` where it declines; `from` and
            `method`; accuracy `before` and `after`, with its `basis`; and recall by `classes`.

        Examples
        --------
        >>> found = open_study("demo").repair("street", no_circuits=True)
        >>> found["before"], found["after"]
        """
        from cas_core.jobs.repair import repair_model

        run, file = partial(work, self._workspace), Path(labels).expanduser() if labels else None
        with self._reading() as study:
            return repair_model(study, domain, run, learner, file, random_sample, no_circuits)

    def delete(
        self,
        *,
        learner: str | Sequence[str] | None = None,
        domain: str | Sequence[str] | None = None,
    ) -> None:
        """Remove models or assessed domains for good, as `cas delete` does. The study stays.

        Parameters
        ----------
        learner, domain : str or list of str
            What to remove. Give just one of the two.

        Examples
        --------
        >>> open_study("demo").delete(learner="convnet-erm-r16")
        """
        from cas_core.jobs.deleting import delete_part

        delete_part(self._workspace, self.name, learner=learner, domain=domain)
