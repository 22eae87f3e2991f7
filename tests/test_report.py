"""Plots, the page and exported tables."""

import csv
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from fits import lomax_of, waits
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from support import ROOT, made_up_draws

import superstat as ss
from superstat.fitting.family_table import FamilyTable
from superstat.report.figures import PLOTS, fill
from superstat.report.layout import set_margins

NAMES = ["<script>document.title='x'</script>", "=1+1", "$a_{$ & 5%", r"\input{x}", "[a]", "_b"]
KINDS_OF_FILE = ["fit", "series", "groups", "mixing", "kurtosis", "comparison", "draws"]


def saved(kind):
    return ss.load(ROOT / f"tests/data/{kind}_format_1.nc")


@pytest.fixture(scope="module")
def named():
    """Groups whose labels, and whose column of labels, would mean something as code."""
    groups = saved("groups")
    table = groups.table.iloc[[0] * len(NAMES)].set_axis(pd.Index(NAMES, name="@<b>by"))
    return replace(groups, table=table, results=dict.fromkeys(NAMES, groups["north"]))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("step", [0, 0.25])
def test_the_observed_curves_are_counts_of_the_values(step):
    values = np.rint(waits(3000) / step) * step if step else waits(3000)
    curves = ss.fit(values, "exponential", families=["chi2"]).curves()
    x, above = curves["upper"].to_numpy().T
    assert len(x) > 10
    np.testing.assert_allclose(above, (values > x[:, None] + 1e-9).mean(axis=1), atol=1e-9)
    np.testing.assert_allclose(
        curves["density"]["observed"], -np.diff(above) / np.diff(x), atol=1e-9
    )


def test_a_fitted_curve_is_the_law_of_the_values_kept():
    fit = ss.fit(waits(200_000), "exponential", xmin=0.2, families=["chi2"])
    law, curves = lomax_of(*(np.median(fit["chi2"][k]) for k in ("n", "beta0"))), fit.curves("chi2")
    for name, exact in [("upper", law.sf), ("density", law.pdf)]:
        table = curves[name].iloc[1:]
        np.testing.assert_allclose(table["median"], exact(table["x"]) / law.sf(0.2), rtol=0.02)
        assert (table["lower"] < table["upper"]).all()


def test_a_plot_draws_its_numbers_on_the_axes_given():
    fit, (left, right) = saved("fit"), Figure().subplots(1, 2)
    assert fit.plot(kind="survival", ax=right, label="$delay") is right.figure
    assert not left.lines
    assert (right.get_xscale(), right.get_yscale(), right.get_xlabel()) == ("log", "log", "$delay")
    data, model = right.lines[:2]
    assert set(data.get_ydata()) <= set(fit.curves()["upper"]["observed"])
    assert set(model.get_ydata()) <= set(fit.curves("chi2")["upper"]["median"])


def test_the_first_threshold_is_of_all_the_values():
    fit = saved("fit")
    assert fit.q_by_threshold.loc[0, ["threshold", "count"]].tolist() == [0, fit.count]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS_OF_FILE)
def test_every_result_has_its_plots_and_a_page_that_needs_no_network(kind, tmp_path):
    result = saved(kind)
    for plot in result.plots:
        figure = result.plot(tmp_path / "plot.pdf", kind=plot)
        assert all(axes.has_data() for axes in figure.axes)
    result.report(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert "img" in page.tags
    assert all(link.startswith("data:") for link in page.links)
    assert repr(result).split("\n\n")[0] in page.texts
    assert {*getattr(result, "notes", ()), *result.versions.values()} <= set(page.texts)
    assert ss.export(result, tmp_path / "tables")


@pytest.mark.parametrize("kind", ["fit", "series", "kurtosis", "draws"])
def test_a_subclass_of_a_result_plots_reports_and_is_saved(kind, tmp_path):
    base = saved(kind)

    @dataclass(frozen=True, eq=False, repr=False)
    class Annotated(type(base)):
        remark: object = None
        title = "My own title"
        plots = dict([list(base.plots.items())[-1]])  # noqa: RUF012

    result = Annotated(**{one.name: getattr(base, one.name) for one in fields(base)}, remark=len)
    assert result.plot(tmp_path / "plot.svg").axes[0].has_data()
    result.report(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert page.tags.count("img") == 1
    assert any(text.startswith("My own title") for text in page.texts)
    ss.save(result, tmp_path / "result.nc")
    assert repr(ss.load(tmp_path / "result.nc")) == repr(base)


def test_plots_and_the_page_import_no_result():
    code = "import sys, superstat.report.page; sys.exit('superstat.result' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize("kind", ["series", "groups", "comparison"])
def test_the_margins_of_the_page_cut_off_no_label(kind, named):
    result = named if kind == "groups" else saved(kind)
    for plot in (PLOTS[name] for name in list(result.plots.values())[:2]):
        figure = FigureCanvasAgg(Figure()).figure
        set_margins(fill(figure, plot, plot.panels(result), result))
        drawn = figure.get_tightbbox().get_points()
        assert np.all((drawn >= 0) & (drawn <= figure.get_size_inches()))


@pytest.mark.parametrize("kind", KINDS_OF_FILE)
def test_every_result_says_whether_it_can_be_trusted(kind):
    result = saved(kind)
    values = result.to_dict()
    assert (values["converged"], values["problems"]) == (not result.problems, result.problems)


@pytest.mark.parametrize("kind", ["fit", "series"])
def test_only_a_plausible_family_makes_a_fit_untrustworthy(kind):
    sound = made_up_draws(q=np.random.default_rng(0).normal(size=(4, 1000)))
    base = replace(base := saved(kind), draws=dict.fromkeys(base, sound))
    stuck = sound.with_facts(sampler_problems=("It stuck.",))

    def with_stuck_family(is_plausible):
        row = base.ranking.iloc[:1].set_axis(["other"]).assign(plausible=is_plausible)
        ranking = pd.concat([base.ranking, row])
        table = {"ranked": FamilyTable.of(ranking)} if kind == "fit" else {"ranking": ranking}
        return replace(base, draws=base.draws | {"other": stuck}, **table)

    assert {"difference", "error"} <= set(base.ranking)
    assert with_stuck_family(False).converged
    doubtful = with_stuck_family(True)
    assert (doubtful.converged, doubtful.problems) == (False, ["other: It stuck."])
    with pytest.warns(ss.ConvergenceWarning, match="other: It stuck"):
        doubtful.warn_if_unconverged()
    table = pd.DataFrame({"converged": [True, False], "reason": ""}, ["a", "b"])
    groups = ss.Groups({"a": base, "b": doubtful}, table, [], 0)
    assert groups.problems == ["b, other: It stuck."]


def test_a_family_that_is_ruled_out_is_spared_its_diagnostics():
    fit = ss.fit(waits(20_000), "exponential", families=["chi2", "unmixed"])
    assert fit.to_dict()["converged"]
    assert ["_cautious_health" in vars(draws) for draws in fit.values()] == [True, False]


def test_a_fit_that_cannot_be_trusted_warns_its_caller_with_advice(monkeypatch):
    monkeypatch.setattr("superstat.fitting.draws.MAX_ERROR", -1.0)
    with pytest.warns(ss.ConvergenceWarning, match="(?s)chi2: The log likel.*narrow its") as caught:
        fit = ss.fit(waits(3000), "exponential", families=["chi2"])
    assert caught.pop(ss.ConvergenceWarning).filename == __file__
    assert fit.notes[-1].startswith("chi2 did not converge")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["density"], {}, "kind="),
        ([], {"kind": "beta"}, "Choose from"),
        ([], {"colour": "red"}, "takes the options"),
        ([], {"families": ["lognormal"]}, "was not fitted"),
        ([], {"kind": "posterior", "sites": "T"}, "no site"),
        (["no/such/folder.png"], {"kind": "traces"}, "no folder"),
    ],
)
def test_a_wrong_request_for_a_plot_is_explained(arguments, options, message):
    with pytest.raises(ss.InputError, match=message):
        saved("fit").plot(*arguments, **options)


def test_a_part_of_a_series_is_picked_by_places_or_by_dates():
    series = saved("series")
    for ends in [{"start": 31, "stop": 41}, {"start": "2020-02-01", "stop": "2020-02-10"}]:
        series.plot(kind="beta", ax=(axes := Figure().subplots()), **ends)
        np.testing.assert_array_equal(axes.lines[0].get_ydata()[::2], series.recorded[31:41])
    for ends in [{"start": 999}, {"start": 9, "stop": 5}, {"stop": "noon"}]:
        with pytest.raises(ss.InputError, match="No sample lies"):
            series.plot(kind="beta", **ends)


def test_names_stay_text_in_the_plot_and_the_page(named, tmp_path):
    labels = named.plot(tmp_path / "plot.png").axes[0].get_yticklabels()
    assert sorted(label.get_text() for label in labels) == sorted(NAMES)
    named.report(tmp_path / "page.html", title="<i>", command="<u>")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert not {"script", "b", "i", "u"} & set(page.tags)
    assert {*NAMES, "@<b>by", "<i>", "<u>"} <= set(page.texts)


def test_names_stay_text_in_csv_and_numbers_keep_their_digits(named, tmp_path):
    ss.export(named.table.assign(q=-1 / 3), path := tmp_path / "groups.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[0] == "'@<b>by"
    assert [row[0] for row in rows] == [f"'{name}" if name[0] == "=" else name for name in NAMES]
    assert float(rows[0][header.index("q")]) == -1 / 3


def test_names_stay_text_in_latex(named, tmp_path):
    table = pd.DataFrame({"median": 1.23456e-12, "lower": 1.2e-12, "upper": 1.3e-12}, NAMES)
    ss.export(table, path := tmp_path / "table.tex")
    rows = [line.split(" & ") for line in path.read_text("utf-8").splitlines()[4:-2]]
    assert [row[0] for row in rows[2:]] == [
        r"\$a\_\{\$ \& 5\%",
        r"\textbackslash{}input\{x\}",
        "{[}a{]}",
        r"\_b",
    ]
    assert rows[0][1] == r"$1.235\times 10^{-12}$"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_a_browser_shows_the_page_and_runs_no_name(named, tmp_path):
    named.report(path := tmp_path / "page.html", title="Title")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    shown = subprocess.run([*command, path.as_uri()], capture_output=True, text=True, timeout=120)
    assert re.search("<title>(.*)</title>", shown.stdout)[1] == "Title"
    assert set(NAMES) <= set(Page(shown.stdout).texts)
