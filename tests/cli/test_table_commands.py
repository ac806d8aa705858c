"""train, evaluate, predict and inspect on table files."""

import csv
import gzip
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics
from table_exports import through_c, through_onnx

from mlpfast import MLP
from mlpfast.cli import main
from mlpfast.cli._tables import formats, reader
from mlpfast.tabular import TabularClassifier, TabularRegressor, regression_scores

DATA = Path(__file__).parents[1] / "data"
QUICK = "--folds 2 --effort 0.02 --threads 1 -q -f"


def make_rows():
    random = np.random.default_rng(0)
    rows = [["town", "zip", "member", "area", "price"]]
    for i in range(48):
        # The last rows alone would pass for numbers with a thousands comma, and for plain numbers.
        area = random.integers(1001, 9999) // 10 * 10 / 1000 + (0.001 if i >= 40 else 0)
        code = random.choice(["02134", "10001", "2134"][i >= 40 :])
        town = random.choice(["Graz", "Zürich", "Linz, Donau"])
        price = area * 10 + 20 * (code == "2134") + 5 * (i % 2)
        rows.append([str(town), str(code), ["FALSE", "TRUE"][i % 2], f"{area:.4g}", f"{price:.2f}"])
    return rows


ROWS = make_rows()
HEADER, BODY = ROWS[0], ROWS[1:]
GERMAN = [[cell.replace(".", ",") for cell in row] for row in ROWS]
TYPED = [HEADER, *([t, z, m == "TRUE", float(a), float(p)] for t, z, m, a, p in BODY)]
SUM = f"{sum(float(row[-1]) for row in BODY):.2f}"


def save(name, rows, encoding="utf-8", **dialect):
    with open(name, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return name


def save_book(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def save_parquet(name, rows):
    pd.DataFrame(rows[1:], columns=rows[0], index=np.arange(len(rows) - 1) ** 2).to_parquet(name)
    return name


def save_bytes(name, content):
    Path(name).write_bytes(content)
    return name


def read(name, **dialect):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def predictions(text, separator=","):
    rows = csv.DictReader(io.StringIO(text), delimiter=separator)
    return [float(row["prediction"].replace(",", ".")) for row in rows]


def with_target(cells):
    return [HEADER, *([*row[:-1], cells[i % len(cells)]] for i, row in enumerate(BODY))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    clean = str(save(folder / "clean.csv", ROWS))
    assert main(["train", clean, "--target", "price", "-o", str(folder / "clean.st"), *QUICK.split()]) == 0
    return folder


@pytest.fixture(autouse=True)
def folder(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_real_csv_goes_through_train_evaluate_predict_inspect_and_export(run):
    rows = read(DATA / "penguins/penguins-raw.csv")
    save("train.csv", [rows[0], *(row for i, row in enumerate(rows[1:]) if i % 5)])
    save("new.csv", [rows[0], *rows[1::5]])
    said = run("train train.csv --target sex --folds 3 --effort 0.3 -q")
    for words in ("classification of 'Sex'", "with a gap in 'Sex': 'NA'", "Out of fold  Baseline"):
        assert words in said

    model, facts = TabularClassifier.load("model.safetensors"), run("inspect model.safetensors --json")
    assert facts["classes"] == ["FEMALE", "MALE"]
    assert facts["scores"] == model.oof_scores_
    for name, kind in {"Date Egg": "date", "Island": "category", "Delta 15 N (o/oo)": "number"}.items():
        assert kind in facts["columns"][name]
        assert facts["columns"][name] in said
    assert f"{model.oof_scores_['auc']:.4f}" in run("inspect model.safetensors")

    assert run("predict model.safetensors new.csv -o out.csv --json")["rows"] == 69
    assert [row[:-3] for row in read("out.csv")] == read("new.csv")
    out, new = pd.read_csv("out.csv"), pd.read_csv("new.csv")
    assert out["prediction"].tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(
        out[["probability_FEMALE", "probability_MALE"]], model.predict_proba(new), atol=1e-6
    )

    facts, known = run("evaluate model.safetensors new.csv --json"), out.dropna(subset="Sex")
    male, probability = known["Sex"] == "MALE", known["probability_MALE"]
    assert facts["rows"] == len(known) < len(out)
    assert facts["scores"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(known["Sex"], known["prediction"]),
            "balanced_accuracy": metrics.balanced_accuracy_score(known["Sex"], known["prediction"]),
            "brier": metrics.brier_score_loss(male, probability),
            "auc": metrics.roc_auc_score(male, probability),
            "log_loss": metrics.log_loss(male, probability),
        },
        abs=1e-5,
    )
    assert facts["baseline"]["log_loss"] == pytest.approx(metrics.log_loss(male, [male.mean()] * len(male)))
    assert facts["scores"]["accuracy"] > 0.8 > facts["baseline"]["accuracy"]

    drawn = run("inspect model.safetensors --plots pictures --data new.csv --json")["plots"]
    assert [Path(name).stem for name in drawn] == ["importances", "reasons", "calibration"]
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in drawn)

    new.loc[::7, "Island"], new.loc[3, "Date Egg"], new.loc[4, "Island"] = "Anvers", None, None
    expected = model.predict_proba(new)
    assert run("export model.safetensors model.c --json")["format"] == "c"
    np.testing.assert_allclose(through_c("model.c", model, new), expected, atol=1e-5)
    run("export model.safetensors model.onnx")
    np.testing.assert_allclose(through_onnx("model.onnx", model, new), expected, atol=1e-5)


@pytest.mark.parametrize("spelling", ["${:,.2f}", "{:,.2f}", "{:.2f} kg"])
def test_a_target_may_have_a_unit_and_thousands_separators(run, spelling):
    prices = [round(float(row[-1]) * 37, 2) for row in BODY]
    save("plain.csv", with_target([f"{price:.2f}" for price in prices]))
    save(
        "written.csv",
        [*with_target(list(map(spelling.format, prices))), ["all", "", "", "", spelling.format(sum(prices))]],
    )
    plain, written = (
        run(f"train {name}.csv --target price --task regression {QUICK} --json")
        for name in ("plain", "written")
    )
    assert written["scores"] == plain["scores"]


def test_one_padded_number_does_not_make_a_target_classes(run):
    save("a.csv", with_target(["05", *map(str, range(20, 67))]))
    assert run(f"train a.csv --target price {QUICK} --json")["task"] == "regression"


def test_train_saves_what_the_api_would(run):
    facts = run(f"train clean.csv --target price --ignore town --seed 3 {QUICK} --json")
    table = pd.DataFrame(BODY, columns=HEADER)
    X, y = table[["zip", "member", "area"]], table["price"].astype(float)
    model = TabularRegressor(folds=2, effort=0.02, random_state=3).fit(X, y)
    np.testing.assert_array_equal(TabularRegressor.load("model.safetensors").predict(X), model.predict(X))
    assert facts["baseline"]["rmse"] == pytest.approx(y.std(ddof=0))
    assert (
        regression_scores(y, model.oof_prediction_).items()
        <= {name: pytest.approx(value, rel=1e-5) for name, value in facts["scores"].items()}.items()
    )
    assert run("evaluate model.safetensors clean.csv --target price --json")["scores"]["r2"] == pytest.approx(
        model.score(X, y)
    )


TITLE, BLANK = ["Price", "", "", "", ""], [""] * 5
SAVED = {
    "semicolons and a mark": lambda: save("a.csv", ROWS, "utf-8-sig", delimiter=";"),
    "unicode text": lambda: save("a.txt", ROWS, "utf-16", delimiter="\t") + " --encoding utf-16",
    "gzip": lambda: save_bytes("a.CSV.gz", gzip.compress(Path("clean.csv").read_bytes())),
    "titles and blanks": lambda: save(
        "a.csv", [TITLE, ["As of", "May"], [], *ROWS[:9], BLANK, [" "], *ROWS[9:]]
    ),
    "total": lambda: save("a.csv", [*ROWS, BLANK, ["Total", "", "", "1.5", "2.5"]]),
    "unnamed total": lambda: save("a.csv", [*ROWS, ["Yhteensä", "", "", "", SUM], ["Source", *BLANK[1:]]]),
    "row numbers": lambda: save("a.csv", [[i or "", *row, ""] for i, row in enumerate(ROWS)]),
    "workbook": lambda: save_book("a.xlsx", notes=[["Read me"]], data=[["Sales"], [], *TYPED, ["Total"]]),
    "parquet": lambda: save_parquet("a.parquet", TYPED),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_programs_save_it_gives_the_same_model(run, form):
    run(f"train {SAVED[form]()} --target price {QUICK}")
    assert run("predict model.safetensors clean.csv") == run("predict clean.st clean.csv")


@pytest.mark.parametrize(("rows", "separator"), [(ROWS, ","), (GERMAN, ";")])
def test_a_row_is_read_alike_in_any_block_or_file(run, monkeypatch, rows, separator):
    run(f"train {save('a.csv', rows, delimiter=separator)} --target price {QUICK}")
    expected = predictions(run("predict clean.st clean.csv"))
    monkeypatch.setattr(reader, "BLOCK_CELLS", 10)
    save("last.csv", [rows[0], rows[-1]], delimiter=separator)
    for name, mark, part in [
        ("a.csv", separator, expected),
        ("last.csv", separator, expected[-1:]),
        (save_book("a.xlsx", data=TYPED), ",", expected),
        (save_parquet("a.parquet", TYPED), ",", expected),
    ]:
        assert predictions(run(f"predict model.safetensors {name}"), mark) == pytest.approx(part, rel=1e-5)


def test_another_decimal_mark_than_in_training_is_not_misread(run, error):
    run(f"train {save('a.csv', GERMAN, delimiter=';')} --target price {QUICK}")
    assert "'area'" in error("predict clean.st a.csv")
    assert "'area'" in error("predict model.safetensors clean.csv")
    assert "two ways" in error(f"predict model.safetensors {save('last.csv', [HEADER, BODY[-1]])}")


def test_predict_writes_a_block_before_it_reads_the_rest(monkeypatch, capsys):
    monkeypatch.setattr(reader, "BLOCK_CELLS", 50)
    save("long.csv", [HEADER, *BODY * 3, ["cut"]])
    assert main(["predict", "clean.st", "long.csv"]) == 1
    out, err = capsys.readouterr()
    assert 120 < len(out.splitlines()) < 144
    assert "row 146" in err


def test_cells_come_out_unchanged_and_in_the_file_s_dialect(run):
    odd = ["=1+1", " 007 ", "1,50", "NA", 'a "b"\r\nc', "1e3", "12345678901234567890", "\x1b[1m", "a\rb"]
    rows = [[" Prediction", *(name.upper() for name in HEADER)]]
    rows += [[cell, *row] for cell, row in zip(odd, GERMAN[1:], strict=False)]
    rows = [[*row[:4], clean[3], *row[5:]] for row, clean in zip(rows, ROWS, strict=False)]
    rows.append(["Total", "", "", "", "7", "8"])
    run(f"predict clean.st {save('a.csv', rows, 'utf-8-sig', delimiter=';')} -o out.csv")
    out = read("out.csv", delimiter=";")
    assert [row[:-1] for row in out] == rows
    assert (out[0][-1], "," in out[1][-1], out[-1][-1]) == ("prediction_2", True, "")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_parquet_keeps_its_types_and_a_terminal_gets_no_control_codes(run, monkeypatch):
    table = pq.read_table(save_parquet("a.parquet", TYPED))
    table = table.append_column("id", pa.array([2**62 + 1, None] * 24)).append_column("note", [["\x1b"] * 48])
    pq.write_table(table, "a.parquet")
    run("predict clean.st a.parquet -o out.parquet")
    assert pq.read_table("out.parquet").drop_columns("prediction").equals(table)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"{2**62 + 1},\\x1b," in run("predict clean.st a.parquet")


def test_no_text_becomes_a_formula(run, error):
    run(f"train {save('a.csv', with_target(['=cmd()', '@home', '-1+1']))} --target price {QUICK}")
    run("predict model.safetensors clean.csv -o out.csv")
    header, *rows = read("out.csv")
    assert header[5:] == ["prediction", "probability_-1+1", "probability_=cmd()", "probability_@home"]
    assert {row[5] for row in rows} <= {"'=cmd()", "'@home", "'-1+1"}
    assert "as a formula" in error(
        f"predict clean.st {save_parquet('a.parquet', with_target(['=A1']))} -o b.csv"
    )


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        (["10", "2.0", "2", "NA"], "", [2, 10]),
        (["01", "02", "03"], "", ["01", "02", "03"]),
        ([" yes", "yes", "None", ""], "", ["None", "yes"]),
        (["1", "2", "3+"], "--task classification", ["1", "2", "3+"]),
        (["1", "2", "3"], "--task regression", None),
        (["0.5", "1", "2"], "", None),
        (list(map(str, range(11))), "", None),
    ],
)
def test_the_task_follows_the_target(run, cells, options, classes):
    facts = run(f"train {save('a.csv', with_target(cells))} --target price {options} {QUICK} --json")
    assert facts["classes"] == classes
    assert run("evaluate model.safetensors a.csv --json")["baseline"] == facts["baseline"]


def test_evaluate_matches_labels_as_programs_respell_them(run, error):
    run(f"train {save('a.csv', with_target(['TRUE', 'FALSE']))} --target price {QUICK}")

    def evaluate(*cells):
        return run(f"evaluate model.safetensors {save('b.csv', with_target(cells))} --json")

    assert evaluate("True", "false") == evaluate("TRUE", "FALSE")
    assert evaluate("TRUE")["scores"]["auc"] is None
    facts = evaluate("TRUE", "maybe")
    assert facts["scores"]["accuracy"] <= 0.5
    assert "'maybe'" in facts["notes"][0]
    assert "classes are 'FALSE', 'TRUE'" in error("evaluate model.safetensors clean.csv")


def test_codes_can_be_declared(run):
    save("a.csv", [[row[1].lstrip("0"), row[4]] for row in ROWS])
    assert "number" in run(f"train a.csv --target price {QUICK} --json")["columns"]["zip"]
    assert "category" in run(f"train a.csv --target price --categorical zip {QUICK} --json")["columns"]["zip"]


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_released_models_work(run, name):
    model = DATA / f"tabular-v1/{name}.mlpfast"
    assert run(f"inspect {model} --json")["scores"]
    assert run(f"predict {model} {DATA / 'tabular-v1/rows.csv'} -o out.tsv --json")["rows"] > 0


TWO_WAYS = [["n", "x", "price"], ["1.200", "1,5", "1"], ["950", "2,5", "2"]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: save("a.csv", []), "is empty"),
        (lambda: save("a.csv", [HEADER]), "no rows"),
        (lambda: save("a.csv", BODY), "no column 'price'; it has"),
        (lambda: save("a.csv", [["x", "prices"], [1, 2]]), "nearest names are 'prices'"),
        (lambda: save("a.csv", [["price"], [1], [2]]), "no column to learn from"),
        (lambda: save("a.csv", [["x", "x", "price"], [1, 2, 3], [4, 5, 6]]), "2 columns named 'x'"),
        (lambda: save("a.csv", [*ROWS, [*BODY[0], "x"]]), "row 50: split at ',' it has 6"),
        (lambda: save_bytes("a.csv", b'x,price\n1,2\n"3,4\n5,6\n'), "row 3: unexpected end"),
        (lambda: save("a.csv", ROWS, "cp1252"), "--encoding cp1252"),
        (lambda: "clean.csv --encoding klingon", "unknown"),
        (lambda: save("a.csv", TWO_WAYS, delimiter=";"), "'1.200' in the column 'n'"),
        (lambda: save_book("a.xlsx", data=TWO_WAYS), "'1.200' in the column 'n'"),
        (lambda: save("a.csv", [*ROWS, ["Graz", "2134", "TRUE", "ask", "1"]]), "train with --categorical"),
        (lambda: save("a.csv", with_target(["1,200", "2,950", "3,400"])), "decimals or thousands"),
        (lambda: save("a.csv", with_target(["1.200", "950", "3.400", "1.250"])), "decimals or thousands"),
        (
            lambda: save("a.csv", with_target(["1", "2.5", "#DIV/0!"])),
            "row 4: the target 'price' has '#DIV/0!'",
        ),
        (lambda: save("a.csv", with_target([f"{i} kg" for i in range(48)])), "48 different texts"),
        (lambda: save("a.csv", with_target(["yes", "no", "yes", "Yes"])), "other rows have 'yes'"),
        (lambda: save("a.csv", with_target(["yes"])), "nothing to learn"),
        (lambda: save("a.csv", with_target([""])), "no values"),
        (lambda: save_book("a.xlsx", May=TYPED, June=TYPED), "both 'May' and 'June'"),
        (lambda: save_book("a.xlsx", May=TYPED) + " --sheet June", "no sheet 'June'"),
        (lambda: save("a.xlsx", ROWS), "cannot read"),
        (lambda: save("a.parquet", ROWS), "cannot read"),
        (lambda: save("a.csv.gz", ROWS), "cannot read"),
        (lambda: "clean.csv --epochs 3", "--epochs is for networks"),
        (lambda: "clean.csv -o clean.csv", "is an input"),
        (lambda: "clean.csv -o other.csv", "a table's name"),
    ],
)
def test_train_names_the_cause(error, make, cause):
    assert cause in error(f"train {make()} --target price {QUICK}")
    assert not os.path.exists("model.safetensors")


def test_a_workbook_past_the_limit_is_refused(error, monkeypatch):
    monkeypatch.setattr(formats, "MOST_WORKBOOK_BYTES", 1000)
    assert "over the limit" in error(f"predict clean.st {save_book('a.xlsx', data=TYPED)}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train clean.csv", "pass --target"),
        ("train sample --effort 2", "--effort is for tables"),
        ("predict net.st clean.csv -o out.csv", "for tabular models"),
        ("predict clean.st clean.csv -o clean.csv -f", "is an input"),
        ("predict clean.st clean.csv -o link.csv -f", "is an input"),
        ("predict clean.st clean.csv -o net.st -f", "must end in .csv"),
        ("predict clean.st clean.csv -o old.csv", "--force"),
        ("predict clean.st bad.csv -o old.csv -f", "bad.csv, row"),
        ("predict clean.st old.csv", "no column 'town', 'zip'"),
        ("predict clean.st clean.csv clean.csv", "one file at a time"),
        ("evaluate clean.st wide.csv", "pass --target"),
        ("inspect clean.st --data clean.csv", "--data needs --plots"),
        ("export clean.st small.onnx --quantize int8", "--quantize is for networks"),
        ("export clean.st copy.safetensors", "exported as .onnx or .c"),
    ],
)
def test_a_refused_command_changes_no_file(error, monkeypatch, line, cause):
    monkeypatch.setattr(reader, "BLOCK_CELLS", 50)
    MLP([2, 2]).save("net.st")
    os.symlink("clean.st", "link.csv")
    save("old.csv", [["keep"], ["me"]])
    save("bad.csv", [*ROWS, ["cut"]])
    save("wide.csv", [[*row, "id"] for row in ROWS])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in error(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_is_kept_if_its_name_is_taken_during_the_fit(error, monkeypatch):
    fit = TabularRegressor.fit
    monkeypatch.setattr(TabularRegressor, "fit", lambda *args: (save_bytes("m.st", b"mine"), fit(*args)))
    assert "saved m-2.st instead" in error(
        f"train clean.csv --target price -o m.st {QUICK.removesuffix('-f')}"
    )
    assert Path("m.st").read_bytes() == b"mine"
    assert list(TabularRegressor.load("m-2.st").columns_) == HEADER[:-1]
