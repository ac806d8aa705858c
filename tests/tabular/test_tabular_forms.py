"""Numbers and dates as people write them are read to their true values, or refused by name."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpfast.tabular import TabularRegressor
from mlpfast.tabular._columns import read_columns

N = np.random.default_rng(0).integers(0, 1440, 200)
MOMENTS = pd.Series(
    pd.to_datetime(np.random.default_rng(1).integers(17_000, 19_000, 200) * 1440 + N, unit="m")
)


def read(cells):
    (column,) = read_columns(cells if hasattr(cells, "columns") else pd.DataFrame({"odd": cells}))
    form = column.form(np.arange(len(column.cells)))
    return None if form is None else column.values(form, slice(None))


def seconds(moments):
    return (moments - pd.Timestamp(0)).dt.total_seconds()


def fitted(cells, y=N):
    return TabularRegressor(folds=2, effort=0.03, random_state=0).fit(pd.DataFrame({"odd": cells}), y)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %I:%M %p",
        "%Y.%m.%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%m-%y %H:%M",
        "%m/%d/%y %H:%M",
        "%H:%M %d/%m/%Y",
        "%d-%b-%y %H:%M",
        "%d-%b-%Y %H:%M",
        "%d%b%Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%A, %B %d, %Y at %I:%M%p",
        "%Y-%m-%d %H:%M:%S CST",
        "%Y年%m月%d日 %H:%M",
    ],
)
def test_dates(pattern):
    assert_array_equal(read(MOMENTS.dt.strftime(pattern)), seconds(MOMENTS))


def test_offsets_months_quarters_and_centuries():
    assert_array_equal(read(MOMENTS.dt.strftime("%d %b %Y %H:%M GMT+0200")), seconds(MOMENTS) - 7200)
    for frequency in "MQ":
        periods = MOMENTS.dt.to_period(frequency)
        assert_array_equal(read(periods), seconds(periods.dt.start_time))
        assert_array_equal(read(periods.astype(str)), seconds(periods.dt.start_time))
    births = pd.Series(pd.date_range("1935-01-01", "2005-01-01", freq="100D"))
    for pattern in ("%d/%m/%y", "%y/%m/%d"):
        assert_array_equal(read(births.dt.strftime(pattern)), seconds(births))


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


NUMBERS = {
    "unit": (lambda n: f"{n / 10} kg", N / 10),
    "glued unit": (lambda n: f"{n}km/h", N),
    "area": (lambda n: f"{n} m²", N),
    "plural": (lambda n: f"{n % 30} year{'s' * (n % 30 != 1)}", N % 30),
    "degrees": (lambda n: f"{n - 700}°C".replace("-", "\u2212"), N - 700),
    "dollars": (lambda n: f"${n + 1000:,}", N + 1000),
    "accounts": (lambda n: f"${n * 7:,.2f}" if n % 2 else f"(${n * 7:,.2f})", N * 7 * (N % 2 * 2 - 1)),
    "code": (lambda n: f"USD {n * 7:,}", N * 7),
    "percent": (lambda n: f"{n / 20}%", N / 20),
    "thousands": (lambda n: f"{n * 7:,}", N * 7),
    "euros": (lambda n: european(f"{n * 7.5:,.2f}\u00a0€"), N * 7.5),
    "whole euros": (lambda n: european(f"{n * 7:,} €"), N * 7),
    "decimal comma": (lambda n: european(str(n / 4)), N / 4),
    "spaces": (lambda n: f"{n * 7000:,}".replace(",", "\u202f"), N * 7000),
    "swiss": (lambda n: f"{n * 7.5:,.2f}".replace(",", "'"), N * 7.5),
    "time objects": (lambda n: datetime.time(n // 60, n % 60), N * 60),
    "twelve hours": (lambda n: datetime.time(n // 60, n % 60).strftime("%I:%M %p"), N * 60),
    "whole hours": (lambda n: datetime.time(n % 24).strftime("%I %p"), N % 24 * 3600),
    "rate": (lambda n: f"{n / 10} L/100km", N / 10),
    "durations": (lambda n: str(datetime.timedelta(minutes=n * 3)), N * 180),
    "race times": (lambda n: str(datetime.timedelta(seconds=n * 3)).removeprefix("0:"), N * 3),
    "one leading zero": (
        lambda n: "05" if n == N[0] else str(10 + n % 90),
        np.where(N[0] == N, 5, 10 + N % 90),
    ),
    "padded, hardly repeated": (lambda n: f"{n:05}", N),
}


@pytest.mark.parametrize(("cell", "values"), NUMBERS.values(), ids=NUMBERS)
def test_numbers(cell, values):
    assert_allclose(read([*map(cell, N.tolist()), "n/a"]), [*values, np.nan])


@pytest.mark.parametrize(
    "cell",
    [
        lambda n: f"{n % 40}{'ABCDEF'[n % 6]}",
        lambda n: f"{n % 2 * 2 + 2}WD",
        lambda n: f"{n % 8 * 10}-{n % 8 * 10 + 9}",
        lambda n: f"{n % 3}.{n % 7 + 1}.{n % 5}",
        lambda n: f"{n % 30 * 1000:05}",
        lambda n: f"c{n}",
        lambda n: f"SKU {n % 30}",
        lambda n: f"T{2000 + n % 25}",
        lambda n: datetime.date(2020, n % 12 + 1, 1).strftime("%B"),
    ],
)
def test_codes_stay_categories(cell):
    assert read(list(map(cell, N.tolist()))) is None


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda n: f"{n % 12 + 1}/{n % 11 + 1}/2020", "dates, but nothing in it says which part"),
        (lambda n: f"{20 + n % 3}/{n % 12 + 1}/{n % 28 + 1:02}", "dates, but nothing in it says which part"),
        (lambda n: "1/31/2020" if n == N[9] else f"{n % 28 + 1}/1/2020", "dates, but '1/31/2020'"),
        (lambda n: f"{n + 1000:,}", "numbers, but nothing in it says whether"),
        (lambda n: f"{n} {'kg' if n % 3 else 'g'}", r"numbers, but '\d+ g'"),
        (lambda n: f"{'$' if n % 3 else '£'}{n}", "numbers, but '£"),
        (lambda n: "5k" if n == N[9] else str(n), "numbers, but '5k'"),
        (lambda n: "#DIV/0!" if n == N[9] else str(n), "numbers, but '#DIV/0!'"),
    ],
)
def test_what_the_column_does_not_settle_is_refused(cell, message):
    cells = pd.Series(map(cell, N.tolist()))
    with pytest.raises(ValueError, match=f"'odd' seems to hold {message}"):
        read(cells)
    assert read(cells.astype("category")) is None


def test_a_later_batch_is_read_by_the_form_of_the_fit(tmp_path):
    fitted(MOMENTS.dt.strftime("%d/%m/%Y"), seconds(MOMENTS)).save(tmp_path / "model")
    model = TabularRegressor.load(tmp_path / "model")
    assert model.columns_ == {"odd": "date (day first)"}
    assert_array_equal(model.predict([["03/04/2019"]]), model.predict([["2019-04-03"]]))
    with pytest.raises(ValueError, match=r"held dates \(day first\) in fit, but now it has '12/31/2019'"):
        model.predict([["12/31/2019"]])
    model = fitted([european(f"{n / 4} kg") for n in N])
    assert_array_equal(model.predict([["1,250 kg"]]), model.predict([[1.25]]))
    assert_allclose(*model.predict([{"odd": 1.125}, {"odd": "1,125 kg"}]))
    with pytest.raises(ValueError, match="'3 lb'"):
        model.predict([["3 lb"]])


def test_arrow_columns_are_read_by_their_type():
    pa = pytest.importorskip("pyarrow")
    days = pa.table({"odd": [None, *MOMENTS.dt.date[1:]]})
    codes = pa.table({"odd": pa.array(N % 5).dictionary_encode()})
    for held in (lambda table: table, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(read(held(days)), [np.nan, *seconds(MOMENTS.dt.normalize())[1:]])
        assert read(held(codes)) is None


def test_a_lost_column_is_reported():
    X = pd.DataFrame({"id": [f"row-{row}" for row in range(200)], "one": 1, "none": None, "n": N})
    with pytest.warns(UserWarning, match=r"learnt from 'id' \(dropped: an identifier\):"):
        model = TabularRegressor(folds=2, effort=0.03).fit(X, N)
    assert list(model.columns_.values()) == [
        "dropped: an identifier",
        "dropped: constant",
        "dropped: empty",
        "number",
    ]
    with pytest.warns(UserWarning, match="'odd' .* which only"):
        fitted([f"{n // 12}ft{n % 12}in" for n in N])


@pytest.mark.parametrize("separator", [" ", ", ", "|"])
def test_free_text_is_read_by_its_words(separator):
    picks = np.random.default_rng(0).integers(0, 300, (1500, 6))
    notes = np.array([separator.join(f"Word{n}" for n in row) + "." for row in picks], object)
    y = (picks % 10 == 0).sum(axis=1)
    model = TabularRegressor(folds=2, effort=0.5, random_state=0).fit(notes[:1200, None], y[:1200])
    assert model.columns_ == {0: "text, 300 words"}
    assert model.score([[note.upper()] for note in notes[1200:]], y[1200:]) > 0.9
    assert np.isfinite(model.predict([[None], ["unheard of"]])).all()


@pytest.mark.parametrize("days", [365, 500, 730])
def test_a_forecast_has_no_cliff_at_new_year(days):
    table = pd.DataFrame({"day": pd.date_range(end="2024-01-30", periods=days + 30)})
    sales = 100 + 0.2 * np.arange(days + 30) + np.random.default_rng(0).normal(0, 3, days + 30)
    model = TabularRegressor(folds=3, effort=0.3, random_state=0).fit(table[:days], sales[:days])
    assert np.sqrt(np.mean((model.predict(table[days:]) - sales[days:]) ** 2)) < 9


def test_a_season_is_learnt_from_enough_history():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1460)})
    summer = table["day"].dt.month.between(6, 8) * 1.0
    model = TabularRegressor(folds=2, effort=0.2, random_state=0).fit(table[:1095], summer[:1095])
    assert model.score(table[1095:], summer[1095:]) > 0.85


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"{n * 7 / 1000:.1f}K" if n > 150 else str(n * 7) for n in N], "lacks the 'k'"),
        ([f"{n / 20}%" if n % 9 else str(n / 2000) for n in N], "lacks the '%'"),
        ([f"{n * 7:,}".replace(",", ".") for n in N], "decimals or thousands"),
        ([{"latitude": n} for n in N], "several values in a cell"),
    ],
)
def test_a_column_that_could_be_misread_is_refused(cells, reason):
    with pytest.raises((ValueError, TypeError), match=f"'odd'.*{reason}"):
        read(cells)


def test_later_cells_that_could_be_misread_are_refused():
    for cells, later in ([f"{n % 900} €" for n in N], "1.200 €"), (MOMENTS, 1792022400000):
        with pytest.raises(ValueError, match=f"now it has '{later}'"):
            fitted(cells).predict({"odd": later})


def test_race_times_weekdays_and_declared_categories():
    assert_array_equal(read([f"{30 + n // 60}:{n % 60:02}" for n in N]), 1800 + N)
    assert_array_equal(read(MOMENTS.dt.strftime("%a, %d %b %y %H:%M")), seconds(MOMENTS))
    towns = [f"north{n % 13} town{n // 13}" for n in N % 150]
    assert [fitted(cells).column_kinds_["odd"] for cells in (towns, pd.Categorical(towns))] == [
        "text",
        "category",
    ]


def test_a_flag_that_the_sample_misses_is_kept(monkeypatch):
    monkeypatch.setattr("mlpfast.tabular._encoder.SAMPLE_ROWS", 2)
    flag = np.arange(200) % 40 == 7
    assert fitted(flag, 10.0 * flag).predict({"odd": True}) > 5
