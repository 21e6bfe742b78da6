"""What a person sees at a terminal, and what a script gets in its place."""

import json
import re
import subprocess
import unicodedata

import pytest

from support.gateway import lakemend, serve
from support.terminal import terminal

WORDS = [f"word{n:02}" for n in range(60)]
WIDE = f"""SELECT value AS n, 'one-for-all' AS same, NULL AS nothing, value || ' {" ".join(WORDS)}' AS long,
    repeat('表', 30 + value) AS broad FROM range(3)"""


@pytest.fixture(scope="module")
def server():
    with serve() as running:
        for statement in ("CREATE DATABASE web", "CREATE TABLE web.visits (id INT)", 'CREATE TABLE "Clicks" (id INT)'):
            running.rows(statement)
        yield running


def shown(server, *arguments, columns=80):
    with terminal(["sql", "--url", server.url, *arguments], columns) as screen:
        return screen.read()


def width(text):
    return max(sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in text.splitlines())


@pytest.mark.parametrize("columns", [50, 80, 200])
def test_a_wide_result_fits_and_loses_nothing(server, columns):
    text = shown(server, WIDE, columns=columns)
    assert width(text) <= columns
    assert text.count("one-for-all") == 1 and re.search(r"\(empty\) +nothing", text)
    assert sorted(re.findall(r"word\d\d", text)) == sorted(WORDS * 3) and text.count("表") == 30 + 31 + 32


def test_many_columns_are_shown_as_records(server):
    text = shown(server, f"SELECT {', '.join(f'value + {n * 100} AS column_{n}' for n in range(20))} FROM range(2)")
    assert width(text) <= 80
    assert re.findall(r"column_(\d+) +(\d+)", text) == [(str(n), str(n * 100 + r)) for r in (0, 1) for n in range(20)]


def test_no_number_is_broken_and_very_long_text_is_left_whole(server):
    numbers = ", ".join(f"value + {10**18 * n} AS n{n}" for n in range(1, 5))
    assert len(re.findall(r"\d{19}", shown(server, f"SELECT {numbers} FROM range(2)"))) == 8
    assert "x" * 70_000 + "1" in shown(server, "SELECT repeat('x', 70000) || value AS a FROM range(2)")


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_rows_that_are_all_alike_still_show_how_many_they_are(server, rows):
    text = shown(server, f"SELECT 'first' AS {'a' * 50}, 'second' AS {'b' * 50} FROM range({rows})")
    assert width(text) <= 80 and text.count("first") == rows and ("(no rows)" in text) == (rows == 0)


@pytest.mark.parametrize(("flags", "query"), [(["--wide"], WIDE), ([], "SELECT 1 AS a, NULL AS b FROM range(2)")])
def test_wide_and_what_fits_are_shown_as_in_a_pipe(server, flags, query):
    piped = lakemend("sql", "--url", server.url, query, COLUMNS="40").stdout
    assert piped.startswith("+-") and piped in shown(server, *flags, query)


def test_the_demo_fits_a_terminal():
    with terminal(["demo"], columns=120) as screen:
        text = screen.read()
    assert "| dropped" in text and width(text) <= 120


def test_the_prompt_helps_and_completes(server, tmp_path):
    with terminal(["sql", "--url", server.url], HOME=str(tmp_path)) as screen:
        screen.read("lakemend> ")
        for keys, expected in [
            ("help\r", "preview a repair"),
            ("sel\t 41 + count(*) AS n fro\t we\tvi\t;\r", "| 41 |"),
            ("describe cl\t;\r", "| id "),
            ('select 43 + count(*) from "default"."Cl\t;\r', "| 43 "),
            ("use w\t;\r", "done in"),
            ("select 42 + count(*) from v\t;\r", "| 42 "),
        ]:
            screen.type(keys)
            if "lakemend> " not in screen.read(expected).partition(expected)[2]:
                screen.read("lakemend> ")
        screen.type("quit\r")
        screen.read()
        assert screen.process.wait() == 0


def test_bash_completes_commands_and_flags():
    script = lakemend("completions", "bash").stdout
    script += '\nCOMP_WORDS=(lakemend run --wi); COMP_CWORD=2; _lakemend lakemend --wi run; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "--wide\n"


def test_with_json_standard_error_is_json_too(server):
    def remarks(statement):
        done = lakemend("sql", "--url", server.url, "--format", "json", statement)
        return done.returncode, done.stdout, json.loads(done.stderr)

    server.rows("CREATE TABLE web.days (id INT, dt STRING) PARTITIONED BY (dt)")
    server.rows("INSERT INTO web.days VALUES (1, 'a')")
    code, rows, remark = remarks("MSCK REPAIR TABLE web.days")
    assert (code, rows, remark["run_id"]) == (0, "[]\n", server.runs()[-1]["run_id"])
    code, rows, failure = remarks('SELECT * FROM "ab\x9bsent"')
    assert (code, rows, failure["exit_code"]) == (1, "", 1) and "cannot name a table" in failure["error"]
    assert remarks(" ")[2] == {"error": "the statement is empty", "exit_code": 2, "run_id": None}
