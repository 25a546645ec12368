import importlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.linear.elliptical.panel.samples import insert_missing_values, simulate_panel


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "examples")
    return importlib.import_module


def read_t_row(output):
    return [float(number) for number in re.search(r"Student t +(\S+) .* ms +(\S+)", output).groups()]


def test_demo_finds_heavy_tails(example, capsys):
    example("demo").main()
    output = capsys.readouterr().out
    assert 4 < read_t_row(output)[0] < 12
    assert "Student t scores +" in output


def test_example_aligns_files_with_different_dates_and_order(example, tmp_path, monkeypatch, capsys):
    X, y, _ = simulate_panel(70, 80, features=1, df=4)
    dates = pd.bdate_range("2020-01-01", periods=70, name="date")
    pd.DataFrame(insert_missing_values(y, "late") / 100, dates).add_prefix("stock").to_csv(tmp_path / "returns.csv")
    pd.DataFrame(X / 100, dates, ["market"])[:1:-1].to_csv(tmp_path / "factors.csv")
    monkeypatch.setattr("sys.argv", ["stock_panel.py", str(tmp_path / "returns.csv"), str(tmp_path / "factors.csv")])
    monkeypatch.setattr(example("stock_panel"), "REFITS", 2)
    example("stock_panel").main()
    output = capsys.readouterr().out
    assert "Left out 2 dates" in output
    assert 2 < read_t_row(output)[0] < 8
    assert "Stress test: market" in output


def test_example_reads_spreadsheet_export(example, tmp_path):
    path = tmp_path / "returns.csv"
    path.write_bytes(
        '\ufeffa, Date ,b,\r\n\r\n"0.01",2020/01/03,#N/A,\r\n-2E-2,2020-01-02 00:00:00, 0.5 ,\r\n,,,\r\n'.encode()
    )
    table = example("stock_panel").read_returns(path)
    assert table.index.strftime("%Y-%m-%d").tolist() == ["2020-01-02", "2020-01-03"]
    np.testing.assert_array_equal(table[["a", "b"]], [[-0.02, 0.5], [0.01, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date;a\n2020-01-02;0.1\n", "separated by commas"),
        ("date,a\n01/02/2020,0.1\n", "line 2: '01/02/2020' is not a date"),
        ("date,a\n2020-01-02,0.1\n2020-01-02,0.2\n", "line 3: .* repeats"),
        ("date,a\n2020-01-02,1%\n", "line 2, column 'a': '1%' is not a number"),
        ("date,a\n2020-01-02,-99.99\n", "over 100%"),
        ("date,a\n2020-01-02,101.5\n", "price"),
        ("2020-01-02,0.1\n2020-01-03,0.2\n", "header row"),
        ("date,a,a\n2020-01-02,0.1,0.2\n", "column 3 needs a name"),
    ],
)
def test_example_ambiguous_file_reports_error(example, tmp_path, text, message):
    (tmp_path / "returns.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        example("stock_panel").read_returns(tmp_path / "returns.csv")


def test_backtest_clustered_skewed_losses_has_nominal_breach_rate(example, monkeypatch, capsys):
    rng, read_stock_panel = np.random.default_rng(0), example("stock_panel")
    market, variance = np.empty(1250), 1.0
    for day, shock in enumerate(stats.skewnorm(-4).rvs(len(market), rng) * 1.58 + 1.223):
        market[day] = np.sqrt(variance) * shock
        variance = 0.01 + 0.9 * variance + 0.09 * market[day] ** 2
    returns = pd.DataFrame(market[:, None] + 0.3 * rng.normal(size=(len(market), 4)))
    monkeypatch.setattr(read_stock_panel, "REFITS", 20)
    factors = pd.DataFrame({"market": market})
    read_stock_panel.run_backtest(factors, returns)
    read_stock_panel.report_risk(factors, returns.set_axis(pd.bdate_range("2020-01-01", periods=len(market))))
    output = capsys.readouterr().out
    normal, _, dynamic = map(int, re.findall(r"(\d+) \(10.0 expected", output))
    assert 5 <= dynamic <= 17 < normal
    assert re.search(r"shortfall.*\n +market +\d", output)
