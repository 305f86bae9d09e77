"""The public Python API, which `cas_core` exports: `Study`, and the ways to get one.

Each method gives what the command of the same name prints with `--json`.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from cas_core.circuits.concepts import explained_in
from cas_core.circuits.domains import class_table
from cas_core.circuits.drift import Drift, default_drift
from cas_core.circuits.explanation import explanation_record
from cas_core.circuits.response import response_of
from cas_core.circuits.similarity import circuits_of
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import image_table
from cas_core.ranking.backtest import Within, backtest, papers_setting
from cas_core.ranking.choice import explained, model_to_take, starred
from cas_core.ranking.scores import SCORES, cas_name, read_scores
from cas_core.ranking.table import full_ranking, ranking
from cas_core.report.advice import advice, assessment, assessment_summary, study_html
from cas_core.runs.circuits import Domains, circuits_request, sources
from cas_core.settings.config import request_from
from cas_core.settings.measurements import Setting
from cas_core.settings.names import Units, choose
from cas_core.settings.plugins import admit_factory, load_plugin, read_factory, read_source
from cas_core.settings.requests import (
    AddingRequest,
    AssessRequest,
    ExtendRequest,
    Request,
    RunRequest,
)
from cas_core.settings.tasks import LoadExport
from cas_core.study.damage import DamageWarning, damage_notice
from cas_core.study.learner import Learner
from cas_core.study.pools import Pool
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace, output_path

if TYPE_CHECKING:
    import networkx as nx
    import plotly.graph_objects as go

_CALLER = 4  # a warning's stack level: above `_reading`, contextlib and the method
_NO_IMAGES = "A class has no image in one of the domains."
_DIAGNOSIS = "A domain here is held out: this is a diagnosis, and no part of CAS."


class Study:
    """A study's results, as they are at each call. Get one from `open_study` or `run`.

    A model (`learner`) is named by its id, or by a start of it that no other has. Where a method
    takes `k`, `epsilon`, `kernel` or `effect`, each that is left out takes the study's default. A
    damaged or missing file is named in a warning, with the command that mends it. A method that
    needs circuits which `assess`, `repair` or `cas add-model` put off measures them first.

    Attributes
    ----------
    name : str
        Its name in the workspace.

    Examples
    --------
    >>> study = open_study("demo")
    >>> study.classes(study.advice("street")["learner"], "street")
    """

    def __init__(self, name: str, workspace: str | Path | None = None) -> None:
        self._workspace = Workspace.find(workspace)
        self.name = read_study(self._workspace, name).name

    def __repr__(self) -> str:
        return f"<Study {self.name!r}>"

    def _repr_html_(self) -> str:
        return study_html(read_study(self._workspace, self.name))

    # Which model to take

    def advice(self, domain: str | None = None) -> dict[str, Any]:
        """Return the model to take and the classes that fail, as the overview gives them.

        Parameters
        ----------
        domain : str, optional
            A held-out or assessed domain. With none, only the source domains are seen.

        Returns
        -------
        dict
            - `learner`, the model's id, and `chosen_by`: "labels", "estimate" or "sources";
            - `tied`: the models that the sources cannot tell from it;
            - `accuracy` on `images` images, with a 90 % interval from `accuracy_low` to
              `accuracy_high`, and its `basis`: "measured", "estimated" or "sources";
            - `classes`, a `pandas.DataFrame` with each class's `verdict`, and those `failing`;
            - `unknown_share`, the share of images of no known class, and the `next_steps`;
            - `domain`, `warnings`, and the `reason` why a figure is NaN.

        Examples
        --------
        >>> advice = open_study("demo").advice("street")
        >>> advice["classes"].sort_values("recall").head(3)
        """
        with self._reading() as study:
            return advice(study, domain)

    def ranking(
        self, target: str | None = None, *, by: str = "cas", **setting: Any
    ) -> pd.DataFrame:
        """Return the rows of `cas rank`: one for each model, the best first within each pool.

        Parameters
        ----------
        target : str, optional
            Only the folds that hold this domain out.
        by : str, default "cas"
            The score to order by.
        **setting
            `k`, `epsilon`, `kernel` and `effect`. The column `cas` stays the paper's score: another
            `effect` adds a column of its own, and orders by it.

        Returns
        -------
        pandas.DataFrame
            `is_model_to_take` marks one model, and `reason` says why a number is NaN.

        Examples
        --------
        >>> open_study("demo").ranking("street", k=20)[["learner", "cas", "target_accuracy"]]
        """
        with self._reading() as study:
            chosen, by = study.setting(**setting), SCORES.named(by)
            target = None if target is None else study.fold(target).name
            study = _ranked(study, _pools(study, target))
            pools = _pools(study, target)
            by = cas_name(chosen.effect) if by == "cas" else by
            taken = starred(study, target)
            return full_ranking(study, pools, chosen.replace(effect="logit"), taken, by)

    def ranking_figure(self, target: str | None = None, **setting: Any) -> "go.Figure":
        """Draw bars of CAS for the largest pool of a fold.

        Parameters
        ----------
        target : str, optional
            The fold's held-out domain. By default, the first fold.
        **setting
            `k`, `epsilon`, `kernel` and `effect`.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> figure = open_study("demo").ranking_figure("street")
        """
        from cas_core.ranking.figures import ranking_bars

        with self._reading() as study:
            fold = study.fold(target or next((fold.name for fold in study.folds), "none"))
            pool = _ranked(study, fold.pools[:1]).fold(fold.name).pools[0]
            rows = ranking([pool], study.setting(**setting))
            return ranking_bars(rows, most=len(rows))

    def backtest(
        self, within: str | None = None, *, scores: str | Path | None = None, **setting: Any
    ) -> pd.DataFrame:
        """Return the rows of `cas backtest`: how well each score predicts held-out accuracy.

        Parameters
        ----------
        within : {"backbone", "objective"}, optional
            Compare only the models that share it.
        scores : str or Path, optional
            A CSV file with the column `learner`, and a column for each further score.
        **setting
            `k`, `epsilon` and `kernel`. By default the paper's, whatever the study's are.

        Returns
        -------
        pandas.DataFrame
            A row a `score` and `pool`, with `spearman`, its interval, and the `regret` of the
            score's first choice. `needs_target` marks the scores that see held-out images.

        Examples
        --------
        >>> open_study("demo").backtest().groupby("score")["spearman"].mean()
        """
        part: Any = within and choose("grouping", within, get_args(Within))
        with self._reading() as study:
            given, ignored = read_scores(study, Path(scores).expanduser()) if scores else (None, [])
            if ignored:
                warnings.warn(f"These columns hold no score: {', '.join(ignored)}.", stacklevel=2)
            chosen = papers_setting(**setting)
            return backtest(_ranked(study, study.pools).pools, chosen, part, given)

    # What fails

    def classes(self, learner: str, domain: str | None = None, **setting: Any) -> pd.DataFrame:
        """Return how a model does on each class of a domain, and how far its circuit drifts.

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
            where = None if domain is None else _domain_of(found, domain)
            drift = Drift(found, study.setting(**setting), second=where)
            study = _measured(study, [found], lambda _: drift.domains if drift.pairs else ())
            return class_table(study, study.learner(found.id), where, drift.setting)

    def predictions(self, learner: str, domain: str) -> pd.DataFrame:
        """Return a model's answer to each image of a domain, or a source's validation images.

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
            label. `unknown` marks the images that seem to be of none of the classes.

        Examples
        --------
        >>> study = open_study("demo")
        >>> study.predictions(study.advice()["learner"], "street").nlargest(10, "doubt")
        """
        with self._reading() as study:
            found = study.learner(learner)
            return image_table(study, found, _domain_of(found, domain))

    def features(self, learner: str, domain: str) -> NDArray[np.float32]:
        """Return what a model's last layer reads of each image.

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
            domain = _domain_of(found, domain)
            return found.features(domain).of(found.predictions(domain).ids)

    # Why it fails

    def explain(
        self, class_name: str, domain: str, learner: str | None = None, *, units: str | None = None
    ) -> dict[str, Any]:
        """Say which units a class loses and gains on a new domain, as `cas explain` does.

        Parameters
        ----------
        class_name : str
            The class.
        domain : str
            A held-out or assessed domain.
        learner : str, optional
            By default, the model to take for this domain.
        units : {"concepts", "backbone"}, optional
            By default concepts, where they can be had. The first call learns them, in about a
            minute, and the study keeps them. "backbone" gives channels.

        Returns
        -------
        dict
            The sentence, as `summary`; the class's `source_recall`, `recall` and `rival`; and
            `units`, a table with each `unit`'s `share` of the fall in margin and its `caption`.
            docs/explaining.md lists the other keys.

        Examples
        --------
        >>> open_study("demo").explain("digit 3", "street")["summary"]
        """
        with self._reading() as study:
            found, remark = explained_in(explained(study, class_name, domain, learner), units)
            if remark:
                warnings.warn(remark, stacklevel=2)
            return explanation_record(found)

    def matrix(
        self,
        learner: str,
        first: str | None = None,
        second: str | None = None,
        *,
        kind: str = "similarity",
        units: str = "adapter",
        **setting: Any,
    ) -> pd.DataFrame:
        """Return S: how like each class's circuit in one domain is to each class's in another.

        Parameters
        ----------
        learner : str
            The model.
        first, second : str, optional
            The domains of the rows and of the columns. With neither, the mean over all pairs of
            sources, in both orders; with one source, that against the latest new domain.
        kind : {"similarity", "response"}
            "response" gives R in place of S: how far each class's images in the second domain
            (columns) set off each class's circuit in the first. Its units are the concepts, where
            those are learned and `units` is not "backbone", and else the head's channels. Its
            `k` is by default the smallest faithful one.
        units : {"adapter", "backbone"}
            Whose units the circuits are made of. A model without adapters has only its backbone's.
        **setting
            `k`, `epsilon`, `kernel` and `effect`.

        Returns
        -------
        pandas.DataFrame, shape (classes, classes)
            Values from 0 to 1. A class's drift is 1 minus its cell on the diagonal.

        Examples
        --------
        >>> open_study("demo").matrix("convnet-erm-r4", "printed", "handwritten")
        """
        with self._reading() as study:
            if choose("kind of matrix", kind, ("similarity", "response")) == "response":
                drift = _compared(study.learner(learner), first, second, study.setting(**setting))
                head = {"adapter": None, "backbone": "backbone", "concepts": "concepts"}
                asked: Any = head[choose("kind of unit", units, head)]
                response = response_of(study, drift, setting.get("k"), asked)
                values, more = response.matrix, response.facts
            else:
                drift = _drift(study, learner, first, second, study.setting(units=units, **setting))
                values, more = drift.matrix, {}
            rows, columns = (pd.Index(drift.learner.classes, name=name) for name in drift.ends)
            table = pd.DataFrame(values, rows, columns, copy=True)
        table.attrs = {
            "reason": _NO_IMAGES if table.isna().any(axis=None) else None,
            "diagnosis": None if drift.is_scored else _DIAGNOSIS,
            **more,
        }
        return table

    def matrix_figure(
        self,
        learner: str,
        first: str | None = None,
        second: str | None = None,
        *,
        units: str = "adapter",
        **setting: Any,
    ) -> "go.Figure":
        """Draw `matrix` as a heatmap, with drifting and entangled cells marked.

        Parameters
        ----------
        learner, first, second, units, **setting
            As for `matrix`.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> figure = open_study("demo").matrix_figure("convnet-erm-r4", "printed", "street")
        """
        from cas_core.circuits.drift import similarity_figure

        with self._reading() as study:
            drift = _drift(study, learner, first, second, study.setting(units=units, **setting))
            return similarity_figure(drift, range(len(drift.matrix)))[0]

    def circuit(
        self, learner: str, domain: str, class_name: str, *, units: str = "adapter", **setting: Any
    ) -> "nx.DiGraph":
        """Return one class's circuit in one domain.

        Parameters
        ----------
        learner, domain, class_name : str
            The model, and where to look.
        units : {"adapter", "backbone"}
            As for `matrix`.
        **setting
            `k`, `epsilon` and `effect`.

        Returns
        -------
        networkx.DiGraph
            Nodes have `site`, `kind`, `number` and `effect`; edges have `weight`.

        Examples
        --------
        >>> graph = open_study("demo").circuit("convnet-erm-r4", "printed", "digit 3", k=5)
        >>> dict(graph.nodes(data="effect"))
        """
        from cas_core.circuits.graph import circuit_graph

        with self._reading() as study:
            chosen = study.setting(units=units, **setting)
            domain = _domain_of(study.learner(learner), domain)
            found = _model(study, learner, [domain], chosen)
            circuits = circuits_of(found, domain, chosen)
        index = found.classes.index(choose("class", class_name, found.classes))
        return circuit_graph(circuits, index)

    def circuit_html(
        self,
        learner: str,
        first: str,
        second: str,
        class_name: str,
        *,
        units: str = "adapter",
        **setting: Any,
    ) -> str:
        """Return a page that shows one class's circuit in two domains, and what differs.

        Parameters
        ----------
        learner, first, second, class_name : str
            The model, the two domains and the class.
        units : {"adapter", "backbone"}
            As for `matrix`.
        **setting
            `k`, `epsilon` and `effect`.

        Returns
        -------
        str
            A whole HTML page, which needs no network.

        Examples
        --------
        >>> study = open_study("demo")
        >>> page = study.circuit_html("convnet-erm-r4", "printed", "street", "digit 3")
        >>> Path("circuit.html").write_text(page, encoding="utf-8")
        """
        from cas_core.circuits.comparison import Side, compare, comparison_finding
        from cas_core.circuits.drawing import Emphasis, scene, to_html

        with self._reading() as study:
            drift = _drift(study, learner, first, second, study.setting(units=units, **setting))
            name = choose("class", class_name, drift.learner.classes)
            one, other = (Side(domain, name) for domain in drift.domains)
            graph = compare(drift.learner, one, other, drift.setting)
        names = study.unit_names.get(drift.learner.id, {})
        return to_html(scene(graph, Emphasis(names)), comparison_finding(graph))

    # Changing the study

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
            The command's other flags, such as `name` for the domain, `model` or `min_accuracy`.

        Returns
        -------
        dict
            The keys of `advice`; whether the folder is `labelled`; the files `skipped`; and as
            DataFrames the model's `predictions` and `drift`, and every model's `scores`. With
            limits, `gate` holds the command's exit `status` and the `reason` for it.

        Examples
        --------
        >>> found = open_study("demo").assess("new_images", name="night")
        >>> found["learner"], found["accuracy"], found["failing"]
        """
        from cas_core.runs.assessing import assessment_requests

        given = _as_flags(flags | {"study": self.name, "folder": folder, "learner": learner})
        request = _work(self._workspace, *assessment_requests(given))
        assert isinstance(request, AssessRequest)
        with self._reading() as study:
            return assessment(assessment_summary(study, request), request)

    def label(
        self,
        domain: str,
        file: str | Path | None = None,
        *,
        draw: int | None = None,
        output: str | Path | None = None,
        learner: str | None = None,
    ) -> dict[str, Any] | pd.DataFrame:
        """Draw a sample of a domain's images to label, or keep labels, as `cas label` does.

        Parameters
        ----------
        domain : str
            A held-out or assessed domain.
        file : str or Path, optional
            A CSV file with the columns `path` and `class`. The class "unknown" means none.
        draw : int, optional
            In place of `file`: how many images to draw. Once all are labelled, they measure.
        output : str or Path, optional
            A new CSV file for the drawn images.
        learner : str, optional
            The model that the sample measures best. By default, the one to take there.

        Returns
        -------
        pandas.DataFrame or dict
            With `draw`, each image's `path` beside an empty `class`. With `file`, the number of
            `labels`, those that it `replaced`, and the `accuracy` with its `basis`.

        Examples
        --------
        >>> open_study("demo").label("street", draw=30, output="labels.csv")
        """
        from cas_core.runs.repairing import draw_for_labelling, keep_labels

        with self._reading() as study:
            if draw and not file:
                place = Path(output).expanduser() if output else None
                return draw_for_labelling(study, domain, draw, learner, place)
            if file and not (draw or output):
                return keep_labels(study, domain, Path(file).expanduser(), learner)
        raise CasError("Give either a file of labels, or how many images to draw.")

    def repair(
        self,
        domain: str,
        learner: str | None = None,
        labels: str | Path | None = None,
        *,
        random_sample: bool = False,
        force: bool = False,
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
        force : bool, default False
            Make a repair that would be declined.

        Returns
        -------
        dict
            `learner`, the new model's id, or None with a `reason` where it declines; `from` and
            `method`; accuracy `before` and `after`, with its `basis`; the same on the sources as
            `source_before` and `source_after`; and recall by `classes`.

        Examples
        --------
        >>> found = open_study("demo").repair("street")
        >>> found["before"], found["after"]
        """
        from cas_core.runs.repairing import repair_model

        with self._reading() as study:
            return repair_model(
                study,
                domain,
                partial(_work, self._workspace),
                learner=learner,
                labels=Path(labels).expanduser() if labels else None,
                random_sample=random_sample,
                force=force,
            )

    def export_model(self, path: str | Path, learner: str | None = None) -> str:
        """Write a model to a file, as `cas export-model` does.

        Parameters
        ----------
        path : str or Path
            Its suffix chooses the format: `.onnx`, `.pt` or `.safetensors`.
        learner : str, optional
            By default, the model that the overview shows.

        Returns
        -------
        str
            The id of the model that was written.

        Examples
        --------
        >>> open_study("demo").export_model("model.safetensors")
        """
        from cas_core.runs.exporting import export_model

        with self._reading() as study, _script_hidden_from_workers():
            found = study.learner(learner) if learner else model_to_take(study)
            export_model(study, found, output_path(Path(path).expanduser(), self._workspace))
            return found.id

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
        from cas_core.runs.managing import delete_part

        delete_part(self._workspace, self.name, learner=learner, domain=domain)

    @contextmanager
    def _reading(self) -> Iterator[StudyReader]:
        study = read_study(self._workspace, self.name)
        try:
            yield study
        finally:
            if notice := damage_notice(study, local=True):
                warnings.warn(notice, DamageWarning, stacklevel=_CALLER)


def open_study(
    name: str, workspace: str | Path | None = None, *, factory: str | Sequence[str] = ()
) -> Study:
    """Open a study. Opening writes nothing.

    Parameters
    ----------
    name : str
        As `cas list` shows it.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    factory : str or list of str, optional
        FILE.py:FUNCTION, as for `--factory`: lets this program run a model's own code.

    Returns
    -------
    Study

    Examples
    --------
    >>> open_study("demo").advice()["learner"]
    """
    for typed in [factory] if isinstance(factory, str) else factory:
        admit_factory(typed)
    return Study(name, workspace)


def run(
    data: str | Path | None = None,
    study: str | None = None,
    *,
    workspace: str | Path | None = None,
    config: str | Path | None = None,
    plugin: str | Path | Sequence[str | Path] = (),
    **flags: Any,
) -> Study:
    """Train a pool of models and measure them, as `cas run` does, with a progress bar.

    Only what is missing is done, so the same call resumes a run that was interrupted. A model that
    fails is named in a warning, and stops no other.

    Parameters
    ----------
    data : str or Path
        A folder of `domain/class/image`, or any other form that `cas run` reads.
    study : str
        The study's name.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    config : str or Path, optional
        A TOML file with the flags as keys. Keywords win.
    plugin : str, Path or a list of them, optional
        Python files to run first, which register scores, kernels or objectives.
    **flags
        The command's flags, with underscores for dashes, and `class_` for `--class`. A repeatable
        flag takes one value or a list, and a `KEY=VALUE` flag a dict, in which a list is a sweep.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = run(
    ...     "images", study="mine", target="all", objective=["erm", "irm"], recipe={"steps": 200}
    ... )
    >>> study.advice()["learner"]
    """
    for file in [plugin] if isinstance(plugin, str | Path) else plugin:
        load_plugin(read_source(file))
    given = _as_flags(flags | {"data": data, "study": study})
    request = request_from(RunRequest, given, Path(config) if config else None)
    found = Workspace.find(workspace)
    _work(found, request)
    return Study(request.study, found.path)


def add_model(
    study: str,
    module: Any,
    sites: Sequence[str],
    *,
    name: str | None = None,
    workspace: str | Path | None = None,
    **options: Any,
) -> Study:
    """Measure a live `torch.nn.Module` in this process, and add it to a study.

    Parameters
    ----------
    study : str
        The study's name. With `data`, this starts it.
    module : torch.nn.Module
        It takes normalised images and ends in a linear layer. It is left unchanged.
    sites : list of str
        The submodules whose channels are its units.
    name : str, optional
        What to call it. By default, its class's name.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    **options
        The flags of `cas add-model`, such as `data` and `trained_on`.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = add_model("mine", resnet, ["layer3", "layer4"], data="images", target="sketch")
    >>> study.ranking()
    """
    from cas_core.runs.adding import add_live

    found = Workspace.find(workspace)
    request = AddingRequest.parse(study=found.spelled(study), **_as_flags(options))
    add_live(found, request, module, sites, name or type(module).__name__)
    return Study(request.study, found.path)


def load_model(path: str | Path, factory: str | Callable[[], Any] | None = None) -> Any:
    """Return the `torch.nn.Module` in a `.safetensors` file from `cas export-model`.

    Parameters
    ----------
    path : str or Path
        The file.
    factory : str or callable, optional
        For a model that was added with `--factory`: "FILE.py:FUNCTION", or the function.

    Returns
    -------
    torch.nn.Module
        It gives a logit for each of its `classes`, for a batch from its `prepare(image_files)`.

    Examples
    --------
    >>> model = load_model("model.safetensors")
    >>> model.classes[model(model.prepare(["picture.png"]))[0].argmax()]
    """
    from cas_core.workers import call

    given = read_factory(factory) if isinstance(factory, str) else factory
    return call(LoadExport(Path(path), given))


def _domain_of(learner: Learner, typed: str) -> str:
    return choose("domain", typed, learner.domains)


def _as_flags(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return keywords as flags: without None, with paths as text and arrays as lists."""
    given = {name: value for name, value in keywords.items() if value is not None}
    return to_jsonable_python(given, fallback=lambda value: np.asarray(value).tolist())


def _work(workspace: Workspace, *requests: Request) -> Request:
    """Carry out requests with a progress bar, and return the last as the run understood it."""
    from cas_core.runs.runner import failure_lines, requests_of, run_with_bar

    with _script_hidden_from_workers():
        status = run_with_bar(workspace, *requests)
    for line in failure_lines(status):
        warnings.warn(line, stacklevel=3)
    return requests_of(status.record)[-1]


@contextmanager
def _script_hidden_from_workers() -> Iterator[None]:
    """A spawned worker would run the user's script again, unless that guards its `__main__`."""
    script = sys.modules["__main__"]
    spec, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec


def _measured(
    study: StudyReader, learners: Sequence[Learner], domains: Domains, units: Units = "adapter"
) -> StudyReader:
    """Return the study with these models' circuits. Few calls have to load the runner for that."""
    if circuits_request(study, learners, domains, units) is None:
        return study
    from cas_core.runs.runner import with_circuits

    with _script_hidden_from_workers():
        return with_circuits(study, learners, domains, units)


def _ranked(study: StudyReader, pools: Iterable[Pool]) -> StudyReader:
    """Return the study with the circuits that these pools' CAS needs."""
    return _measured(study, [learner for pool in pools for learner in pool.learners], sources)


def _pools(study: StudyReader, target: str | None) -> list[Pool]:
    folds = (fold for fold in study.folds if target in (None, fold.name, fold.target))
    return [pool for fold in folds for pool in fold.pools]


def _model(study: StudyReader, learner: str, domains: Sequence[str], setting: Setting) -> Learner:
    """Return a model with its circuits in these domains."""
    found = study.learner(learner)
    found = _measured(study, [found], lambda _: domains, setting.units).learner(found.id)
    if not (found.is_scored_on(setting.units) or found.effects_in(setting.units)):
        request = ExtendRequest(study=study.name, learner=(found.id,), units=setting.units)
        remedy = f" Run `{request.command()}`." if study.can_grow else ""
        raise Undefined(f"The backbone's circuits of {found.id} have not been measured.{remedy}")
    return found


def _drift(
    study: StudyReader, learner: str, first: str | None, second: str | None, setting: Setting
) -> Drift:
    drift = _compared(study.learner(learner), first, second, setting)
    domains = drift.domains if drift.pairs else ()
    return replace(drift, learner=_model(study, learner, domains, setting))


def _compared(found: Learner, first: str | None, second: str | None, setting: Setting) -> Drift:
    if first is None and second is None:
        return default_drift(found, setting)
    if first is None or second is None:
        raise CasError("Name two domains, or none for the mean over all pairs of sources.")
    return Drift(found, setting, _domain_of(found, first), _domain_of(found, second))
