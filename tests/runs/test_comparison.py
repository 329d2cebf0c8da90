"""`splitrange report` over runs whose scores are given."""

import json
import re
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from scipy import stats

from command import read_csv, splitrange
from splitrange.errors import InputError
from splitrange_orchestrator.cli.report import make_report
from splitrange_orchestrator.comparison.export import write_comparison
from splitrange_orchestrator.comparison.rows import Comparison, Row
from splitrange_orchestrator.comparison.tables import tables_of
from splitrange_orchestrator.results.stored_run import StoredRun
from tools import output_of

RELEASED = Path(__file__).parents[1] / "released" / "0.6.0.tar.xz"
NAMES = ["<b>x</b> | *y*", "=1+1", r"_50% & $\evil{#}$ ~^", "[λ] ≈ ε"]


@cache
def real_run():
    with tarfile.open(RELEASED) as archive:
        names = ("result.json", "settings.toml", "rounds.jsonl")
        return {name: archive.extractfile(f"run/{name}").read() for name in names}


def run_with(folder, seed, stolen, settings=(), **parts):
    """A real run's folder, with another seed and score."""
    folder.mkdir(parents=True)
    for name, content in real_run().items():
        (folder / name).write_bytes(content)
    result, text = json.loads(real_run()["result.json"]), real_run()["settings.toml"].decode()
    result["target"] |= {"accuracy": 0.9, "balanced_accuracy": 0.8}
    result["extraction"] |= {"accuracy": stolen, "balanced_accuracy": stolen / 2}
    for name, it in parts.items():
        result[name] = result[name] | it if isinstance(it, dict) and name in result else it
    (folder / "result.json").write_text(json.dumps(result))
    for key, value in {"seed": seed, **dict(settings)}.items():
        text = re.sub(f"(?m)^{key} = .*", f"{key} = {value}", text, count=1)
    (folder / "settings.toml").write_text(text, "utf-8")
    return StoredRun.read(folder)


def test_runs_are_grouped_by_their_settings_and_differences_are_paired_by_seed(tmp_path):
    plain, cut = {0: 0.5, 1: 0.7, 2: 0.9, 3: 0.1}, {2: 0.85, 0: 0.44, 1: 0.66}
    for name, scores, settings in [("a", plain, {}), ("b", cut, {"cut": 4, "generators": 2})]:
        for place, (seed, score) in enumerate(scores.items()):
            run_with(tmp_path / "runs" / f"{name}{place}", seed, score, settings)
    command = splitrange("report", tmp_path / "runs", tmp_path / "runs" / "a0", "--out", out := tmp_path / "out")
    assert (command.status, command.err) == (0, "")
    rows = read_csv(out / "scores.csv")
    assert [(row["variant"], row["seeds"]) for row in rows] == [
        ("model.cut=3, attack.generators=1", "4"),
        ("model.cut=4, attack.generators=2", "3"),
    ]
    assert float(rows[0]["extraction.accuracy_deviation"]) == pytest.approx(stats.tstd(list(plain.values())))
    (paired,) = (row for row in read_csv(out / "differences.csv") if row["measure"] == "extraction.accuracy")
    interval = stats.ttest_rel([cut[it] for it in cut], [plain[it] for it in cut]).confidence_interval()
    assert [float(paired[it]) for it in ("mean", "low", "high")] == pytest.approx([-0.05, *interval])
    assert "−5.0 ± 1.0†" in command.out
    assert {it.stem for it in (out / "figures").iterdir()} == {"scores", "curves", "trade-off", "leaks"}


def test_a_repeated_seed_or_other_code_is_no_further_sample(tmp_path):
    for name, code in [("a", "1" * 64), ("b", "1" * 64), ("c", "2" * 64)]:
        run_with(tmp_path / "runs" / name, 0, 0.5, inputs={"attack.name": code})
    make_report([tmp_path / "runs"], tmp_path / "out", None)
    assert [
        row["variant"].removeprefix("sha256(attack.name)=") for row in read_csv(tmp_path / "out" / "scores.csv")
    ] == [*("11111111", "11111111 (repeat 1)", "22222222")]


def test_with_unequal_classes_the_tables_are_of_balanced_accuracy(tmp_path):
    run = run_with(tmp_path / "run", 0, 0.95, data={"test_counts": [95, 5]})
    table = tables_of(Comparison("x", [Row("rare", {0: run, 1: None})]))[0]
    assert table.rows[0][:4] == ["rare", "1 of 2", "80.0", "47.5"]
    assert "balanced" in table.caption


def test_a_score_that_some_seeds_lack_says_so(tmp_path):
    runs = {0: run_with(tmp_path / "a", 0, 0.5), 1: run_with(tmp_path / "b", 1, 0.5, extraction=None)}
    write_comparison(Comparison("x", [Row("row", runs)]), tmp_path / "out", "scores.csv")
    text = (tmp_path / "out" / "report.md").read_text("utf-8")
    assert "| 90.0 ± 0.0 | 50.0 (1 of 2) |" in text
    assert "never drawn, was put out" in text


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    rows = [
        Row(
            name,
            {seed: run_with(folder / f"{place}-{seed}", seed, (place + seed) / 9) for seed in (0, 1)},
            {"k": f"{place}"},
            name,
        )
        for place, name in enumerate(NAMES)
    ]
    write_comparison(Comparison(NAMES[0], rows, NAMES[2]), folder / "out", "scores.csv")
    return folder / "out"


def test_names_stay_text_in_the_page_the_markdown_and_the_spreadsheets(oddly_named):
    markdown = MarkdownIt("commonmark").enable("table").render((oddly_named / "report.md").read_text("utf-8"))
    for page in ((oddly_named / "report.html").read_text("utf-8"), markdown):
        assert "<b>x" not in page
        for name in NAMES:
            assert f"<td>{name.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;')}</td>" in page
    assert [row["variant"] for row in read_csv(oddly_named / "scores.csv")] == [NAMES[0], "'=1+1", *NAMES[2:]]


@pytest.mark.tools
def test_latex_sets_every_table_and_figure_with_the_names_as_they_are(oddly_named, tmp_path):
    body = [rf"\input{{{file}}}\par" for file in oddly_named.glob("tables/*.tex")]
    body += [rf"\includegraphics{{{file}}}\par" for file in oddly_named.glob("figures/*.pdf")]
    head = r"\documentclass{article}\usepackage{booktabs,graphicx}\pdfpagewidth=20in\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([head, *body, r"\end{document}"]))
    output_of("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex", cwd=tmp_path)
    assert len(body) == 4 + 4
    assert "Type 3" not in output_of("pdffonts", oddly_named / "figures" / "curves.pdf")
    assert all(name in output_of("pdftotext", oddly_named / "figures" / "curves.pdf", "-") for name in NAMES)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda run: (run / "result.json").write_text("{"), "is damaged"),
        (lambda run: (run / "result.json").write_text('{"format": 2}'), "upgrade splitrange"),
        (lambda run: (run / "result.json").write_text('{"format": 1, "status": "failed"}'), "no scores"),
        (lambda run: (run / "rounds.jsonl").write_text("x\n"), "missing or damaged"),
        (lambda run: (run / "settings.toml").unlink(), "cannot be read"),
        (lambda run: (run / "result.json").unlink(), "holds no run"),
        (shutil.rmtree, "is no folder"),
    ],
)
@pytest.mark.parametrize("is_compared", [False, True])
def test_a_folder_that_cannot_be_read_is_named(tmp_path, damage, words, is_compared):
    damage(run_with(tmp_path / "run", 0, 0.5).folder)
    with pytest.raises(InputError, match=words):
        make_report([tmp_path / "run"], tmp_path / "out" if is_compared else None, None)
    assert not (tmp_path / "out").exists()


def test_a_sweep_with_no_completed_run_has_a_table_that_says_so(tmp_path):
    write_comparison(Comparison("x", [Row("a", {0: None}), Row("b", {0: None})]), tmp_path, "scores.csv")
    assert "left out: 2 of 2 runs" in (tmp_path / "report.html").read_text("utf-8")


def test_a_comparison_is_never_written_over_a_run(tmp_path):
    run = run_with(tmp_path / "run", 0, 0.5).folder
    with pytest.raises(InputError, match="neither empty nor"):
        make_report([run], run, None)
