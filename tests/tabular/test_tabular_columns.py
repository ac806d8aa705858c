"""The same table gives the same model however it is held, and a wrong one gets a clear error."""

import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpfast.tabular import TabularClassifier, TabularRegressor

ROWS = np.arange(60)
X = pd.DataFrame(
    {
        "amount": np.where(ROWS % 7, ROWS / 4, np.nan),
        "shop": np.array(["north", "süd", None], object)[ROWS % 3],
        "member": ROWS % 2 == 0,
        "day": pd.Series(pd.date_range("2020-01-01", periods=60, freq="29h")).where(ROWS != 5),
    }
)
Y = ROWS % 3 + ROWS / 20


def fitted(table):
    return TabularRegressor(folds=2, effort=0.03, random_state=0).fit(table, Y)


@pytest.fixture(scope="module")
def model():
    return fitted(X)


def through_csv(table, **options):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), **options)


def in_polars(table):
    polars = pytest.importorskip("polars")
    return polars.read_csv(table.to_csv(index=False).encode(), try_parse_dates=True)


def dates_as(pattern):
    return lambda X: X.assign(day=X["day"].dt.strftime(pattern))


FORMS = {
    "year first": dates_as("%Y/%m/%d %H:%M"),
    "dotted dates": dates_as("%d.%m.%Y %H:%M:%S"),
    "day and month name": dates_as("%d %b %Y %H:%M"),
    "month name and day": dates_as("%B %d, %Y %H:%M"),
    "decomposed accents": lambda X: X.assign(shop=X["shop"].str.normalize("NFD")),
    "nullable": lambda X: X.convert_dtypes(),
    "objects": lambda X: X.astype(object),
    "categorical": lambda X: X.astype({"shop": "category"}),
    "decimals": lambda X: X.assign(amount=X["amount"].map(Decimal)),
    "time zone": lambda X: X.assign(day=X["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "nanoseconds": lambda X: X.astype({"day": "datetime64[ns]"}),
    "csv": through_csv,
    "csv as text": lambda X: through_csv(X, dtype=str, keep_default_na=False),
    "padded": lambda X: X.assign(
        shop=" " + X["shop"] + " ", amount=X["amount"].astype(object).fillna(" N/A")
    ),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "masked": lambda X: np.ma.array(X.astype(object).fillna(0).to_numpy(), mask=X.isna()),
    "polars": in_polars,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_fits_and_predicts_alike(form, model):
    assert_array_equal(model.predict(form(X)), model.predict(X))
    assert_array_equal(fitted(form(X)).predict(X), model.predict(X))


def test_polars_categories_and_labels():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"code": polars.Series(["1", "2"] * 30, dtype=polars.Categorical)})
    classifier = TabularClassifier(folds=2, effort=0.1, random_state=0).fit(table, table["code"])
    assert classifier.column_kinds_ == {"code": "category"}
    assert list(classifier.predict(table[:2])) == ["1", "2"]


def test_columns_are_found_by_name(model):
    assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra=1)), model.predict(X))


def test_records_predict_as_rows_do(model):
    records = X.astype(object).where(X.notna(), None).assign(extra=1).to_dict("records")
    assert_array_equal(model.predict(records), model.predict(X))
    assert model.predict(records[5]) == pytest.approx(model.predict(X)[5], rel=1e-5)
    assert np.shape(model.predict_interval(records[0])) == (2,)
    assert model.explain(records[0]).values.shape == (4,)
    classifier = TabularClassifier(folds=2, effort=0.03).fit(X, np.where(X["member"], "yes", "no"))
    assert (classifier.predict(records[0]), classifier.predict_proba(records[0]).shape) == ("yes", (2,))
    with pytest.raises(TypeError, match="several values for 'amount'"):
        model.predict(X.to_dict("list"))
    del records[3]["shop"]
    with pytest.raises(ValueError, match=r"record 3 lacks the keys \['shop'\]"):
        model.predict(records)


def test_a_record_alone_reads_its_cells_as_a_table_does(model):
    records = X.to_dict("records")  # with NaN, NaT and timestamps
    assert_allclose(list(map(model.predict, records)), model.predict(X), rtol=1e-5)
    typed = {"amount": " 0.25", "shop": " SÜD ", "member": "false", "day": "2020-01-02 05:00"}
    assert model.predict(typed) == model.predict(records[1])
    assert model.predict(typed | {"amount": Decimal("0.25"), "member": np.int8(0)}) == model.predict(typed)
    assert model.predict(typed | {"amount": 10**400}) == model.predict(typed | {"amount": np.inf})
    with pytest.raises(ValueError, match="'amount' held numbers in fit, but now it has 'a lot'"):
        model.predict(typed | {"amount": "a lot"})
    with pytest.raises(ValueError, match=r"lacks the keys \['day'\]"):
        model.predict({name: typed[name] for name in X.columns[:3]})


def test_levels_that_only_case_tells_apart_are_never_guessed():
    genes = fitted(pd.DataFrame({"gene": np.array(["AA", "Aa", "aa"])[ROWS % 3]}))
    values = genes.predict([{"gene": gene} for gene in ("AA", "Aa", "aa", "aA", "other")])
    assert len(set(values[:4])) == 4
    assert values[3] == values[4]


def test_threads_share_a_model_from_its_first_record():
    fresh, records = fitted(X), X.to_dict("records") * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fresh.predict, records)) == list(map(fresh.predict, records))


def test_the_number_of_cores_changes_no_prediction():
    fresh, rows = fitted(X), pd.concat([X] * 20)
    alone = fresh.set_params(n_jobs=1).predict(rows)
    for n_jobs in (None, 2, 5, -1):
        assert np.array_equal(fresh.set_params(n_jobs=n_jobs).predict(rows), alone)


def test_one_row_with_gaps_predicts_as_in_the_table(model):
    alone = [model.predict(through_csv(X[row : row + 1]))[0] for row in (0, 2, 5)]
    assert_allclose(alone, model.predict(X)[[0, 2, 5]], rtol=1e-5)
    assert model.predict(X[:0]).shape == (0,)


def test_unseen_levels_are_alike_and_extreme_numbers_are_bounded(model):
    assert_array_equal(model.predict(X.assign(shop="east")), model.predict(X.assign(shop="west")))
    assert_allclose(model.predict(X.assign(amount=np.inf)), model.predict(X.assign(amount=1e6)), atol=1e-4)
    assert np.isfinite(fitted(np.where(ROWS % 2, 1.7e308, -1.7e308)[:, None]).predict([[0], [-np.inf]])).all()


def test_a_constant_column_has_no_effect_when_it_changes():
    constant = fitted(X.assign(number=1, text="a"))
    assert_array_equal(
        constant.predict(X.assign(number=1, text="a")), constant.predict(X.assign(number=9, text="b"))
    )


def test_codes_are_categories_even_when_a_gap_makes_them_floats():
    table = pd.DataFrame({"code": pd.Categorical(ROWS % 3), "zip": ["02134", "90210"] * 30})
    coded = fitted(table)
    assert set(coded.column_kinds_.values()) == {"category"}
    assert_array_equal(coded.predict(table.astype({"code": float})), coded.predict(table))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.drop(columns="shop"), r"lacks the columns \['shop'\]"),
        (X.assign(amount="lots"), "'amount' held numbers in fit, but now it has 'lots'"),
        (X.assign(amount=X["day"]), "'amount' held numbers in fit, but now it is datetime64"),
        (X.assign(day=3), "'day' held dates in fit, but now it has '3'"),
        (pd.concat([X, X["shop"]], axis=1), "2 columns named 'shop'"),
        (X.to_numpy()[:, :3], "has 3 features"),
    ],
)
def test_a_wrong_table_is_explained(table, message, model):
    with pytest.raises(ValueError, match=message):
        model.predict(table)


def test_a_missing_label_is_explained():
    with pytest.raises(ValueError, match="none missing; row 2"):
        TabularClassifier().fit(X, X["shop"])


@pytest.mark.parametrize(
    ("labels", "message"), [(["a", "a "], "differ only in spaces"), (["a", ""], "blank")]
)
def test_a_stray_label_is_no_class(labels, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier().fit(X, labels * 30)


@pytest.mark.parametrize(
    ("in_fit", "later"),
    [
        (["02134", "01002", "90210"], [2134, 1002, 90210]),
        (pd.Categorical(2**60 + np.arange(3)), 2**60 + np.arange(3)),
        (pd.Categorical([True, False, True]), [True, False, True]),
        (["TRUE", "FALSE", "unknown"], [True, False, "unknown"]),
        ([True, False, "unknown"], ["TRUE", "false", "unknown"]),
        (["1.50", "2e3", "other"], [1.5, 2000, "other"]),
        (["a", "b", None], ["a", "b", "NA"]),
        (["a", "b", "NA"], ["a", "b", None]),
        ([np.nan] * 3, ["a", "b", "c"]),
    ],
    ids=[
        "leading zeros",
        "long codes",
        "booleans",
        "read as booleans",
        "booleans as text",
        "decimals",
        "NA kept",
        "NA blanked",
        "empty",
    ],
)
def test_levels_are_known_whatever_type_a_reader_gives_them(in_fit, later):
    in_fit, later = (pd.DataFrame({"code": cells}).iloc[ROWS % 3] for cells in (in_fit, later))
    coded = fitted(in_fit)
    assert_array_equal(coded.predict(later), coded.predict(in_fit))


def test_numbered_columns_are_matched_or_refused():
    table = X.set_axis([1, 2, 3, 4], axis=1)
    numbered = fitted(table)
    assert_array_equal(numbered.predict(table[[4, 3, 2, 1]]), numbered.predict(table.to_numpy()))
    table = X.set_axis(range(4), axis=1)
    with pytest.raises(ValueError, match=r"has the columns \[2, 1, 0, 3\]"):
        fitted(table).predict(table[[2, 1, 0, 3]])


def test_records_can_be_fitted(model):
    assert_array_equal(
        fitted(X.astype(object).where(X.notna(), None).to_dict("records")).predict(X), model.predict(X)
    )


def test_columns_that_the_model_does_not_read_may_hold_anything(model):
    polars, table = pytest.importorskip("polars"), in_polars(X)
    wider = table.with_columns(nested=polars.struct("amount", "shop"), huge=polars.lit(1, polars.Int128))
    assert_array_equal(model.predict(wider), model.predict(table))
    with pytest.raises(TypeError, match="'nested' has several values"):
        fitted(wider.drop("huge"))
    with pytest.raises(TypeError, match=r"X.collect\(\)"):
        model.predict(table.lazy())


def test_a_row_of_weight_zero_may_hold_anything():
    clean, weights = pd.DataFrame({"amount": ROWS.astype(str)}), ROWS != 3
    junk, model = (
        clean.where(weights[:, None], "#DIV/0!"),
        TabularRegressor(folds=2, effort=0.03, random_state=0),
    )
    expected = model.fit(clean, Y, weights).predict(clean)
    assert_array_equal(model.fit(junk, np.where(weights, Y, np.nan), weights).predict(clean), expected)
