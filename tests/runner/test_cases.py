import datetime
import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from plural import InputError
from plural_runner.job.plan import Exam
from plural_runner.project.loader import Project
from tests.support.processes import write_files
from tests.support.scripted import answering

HEADER = ["id", "question", "answer"]
ROWS = [["007", "How big, in m², is the café?", "12.5"], ["008", 'A 36" door\ncosts?', "1200"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = (
    'id,question,answer\n007,"How big, in m², is the café?",12.5\n008,"A 36"" door\ncosts?",1200\n'
)
SEMICOLONS = CLEAN.replace(",", ";").replace("; ", ", ").replace("12.5", "12,5")
TABS = CLEAN.replace(",", "\t").replace("\t ", ", ")


@pytest.fixture
def load(project):
    def tasks(file, content=None, **fields):
        columns = {"instructions": "question", "expected": "answer", "verifiers": ["number"]}
        columns = {k: v for k, v in {"file": file, **columns, **fields}.items() if v is not None}
        files = {"benchmarks/b/benchmark.yaml": json.dumps({"cases": columns}, indent=1)}
        write_files(project, files | ({} if content is None else {f"benchmarks/b/{file}": content}))
        return Project().benchmark("b").tasks

    return tasks


@pytest.fixture
def workbook(project):
    """Save the workbook where `load("c.xlsx")` finds it."""

    def save(sheets, formats=None, merged=()):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        for cell, layout in (formats or {}).items():
            sheet[cell].number_format = layout
        for cells in merged:
            sheet.merge_cells(cells)
        (project / "benchmarks/b").mkdir(parents=True, exist_ok=True)
        book.save(project / "benchmarks/b/c.xlsx")

    return save


def seen(tasks):
    return [[task.name, task.instructions, task.expected] for task in tasks]


SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "decimal-comma.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Doors, by question,\n\n,,\n" + CLEAN + ",,\n\n",
    "header.CSV": CLEAN.replace("id,question,answer", " ID , Question,ANSWER "),
    "trailing-commas.csv": CLEAN.replace("12.5", "12.5,").replace("1200", "1200,"),
    "joined.csv": CLEAN.replace("\n008", "\n\ufeffid,question,answer\n008"),
    "joined-unlike.csv": CLEAN.replace("\n008", "\nID,Question ,Answer\n008"),
    "guarded-zeros.csv": CLEAN.replace("007", '="007"').replace("008", '"=""008"""'),
    "tabs.tsv": TABS,
    "unicode-text.txt": TABS.encode("utf-16"),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode("utf-16"),
    "cases.yaml": (
        "- id: 007\n  Question: How big, in m², is the café?\n  answer: '12.5'\n"
        '- id: 008\n  question: |\n    A 36" door\n    costs?\n  answer: "1200"\n'
    ),
}


@pytest.mark.parametrize("file", SAVED)
def test_file_as_people_save_it_gives_the_same_tasks(load, file):
    assert seen(load(file, SAVED[file], name="id")) == ROWS


def test_windows_encoding_is_named_and_then_read(load):
    with pytest.raises(InputError, match=r"c.csv, line 2: this isn't UTF-8.*encoding: cp1252"):
        load("c.csv", CLEAN.encode("cp1252"))
    assert seen(load("c.csv", name="id", encoding="cp1252")) == ROWS


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig"])
def test_encoding_left_over_from_an_earlier_save_is_refused_not_garbled(load, saved_as):
    with pytest.raises(InputError, match=r"encoding.* is cp1252, but .*c.csv is UTF-8.* Remove"):
        load("c.csv", CLEAN.encode(saved_as), encoding="cp1252")
    assert seen(load("c.csv", name="id", encoding=saved_as.upper())) == ROWS
    assert len(load("c.csv", "question,answer\nPlain?,1\n", encoding="cp1252")) == 1


def test_workbook_gives_the_same_tasks_from_whichever_sheet_has_them(load, workbook):
    rows = [[None, int(name), question, float(key)] for name, question, key in ROWS]
    cases = [["Doors"], [], [None, "ID", "Question ", "Answer"], rows[0], [], rows[1]]
    workbook({"Notes": [["Read me"]], "Cases": cases}, {"B4": "000", "B6": "000"})
    assert seen(load("c.xlsx", name="id")) == ROWS


def test_workbook_cells_read_as_they_are_shown_without_rounding(load, workbook):
    values = [0.1 + 0.2, 1.5, 3.14159, 0.075, 1e-7, True, datetime.date(2027, 1, 2)]
    values += [datetime.datetime.fromisoformat("2027-01-02 09:30")]
    formats = {"B3": "0.00", "B4": "0.00", "B5": "0.0%", "B9": "dd/mm/yyyy hh:mm"}
    workbook({"S": [HEADER[1:], *(["Q", value] for value in values)]}, formats)
    keys = [task.expected for task in load("c.xlsx", verifiers="exact")]
    assert keys[:6] == ["0.3", "1.50", "3.14159", "7.5%", "0.0000001", "TRUE"]
    assert keys[6:] == ["2027-01-02", "2027-01-02 09:30"]


def test_workbook_codes_durations_and_sums_read_as_they_are_shown(load, workbook):
    cells = [
        (21341234, "00000\\-0000", "02134-1234"),
        (12345678, "000-00-0000", "012-34-5678"),
        (42, '"INV-"0000', "INV-0042"),
        (12, '0" doors"', "12"),
        (1200, '"$"#,##0.00', "1200.00"),
        (datetime.timedelta(hours=37, minutes=30), "[h]:mm", "37:30"),
        (datetime.timedelta(minutes=5), "[h]:mm:ss", "0:05:00"),
        (datetime.timedelta(seconds=80.45), "[h]:mm:ss.00", "0:01:20.45"),
        (5, '0" mg/100 ml"', "5"),
        (51.5073510004, "General", "51.5073510004"),
        (100.1 - 100, "0.00", "0.10"),
        (1234.56 - 1234.46, "General", "0.1"),
        (1.0001e-6, "0.0000E+00", "0.0000010001"),
        (12345.6789012, "General", "12345.6789012"),
    ]
    formats = {f"B{row}": layout for row, (_, layout, _) in enumerate(cells, 2)}
    workbook({"S": [HEADER[1:], *(["Q", value] for value, *_ in cells)]}, formats)
    keys = [task.expected for task in load("c.xlsx", verifiers="exact")]
    assert keys == [text for *_, text in cells]


@pytest.mark.parametrize(
    ("value", "layout", "said"),
    [
        (19.99 * 1.0825, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "21.64 but holds 21.639175"),
        (1 / 3, "0.0%", "33.3% but holds 33.3333"),
        (12.5, "0", "13 but holds 12.5"),
    ],
)
def test_key_with_hidden_digits_needs_a_tolerance(load, workbook, value, layout, said):
    workbook({"S": [HEADER[1:], ["Q", value]]}, {"B2": layout})
    with pytest.raises(InputError, match=f'row 2: "answer" shows {said}.*tolerance'):
        load("c.xlsx")
    (task,) = load("c.xlsx", verifiers=[{"number": {"tolerance": 0.5}}])
    assert task.expected.startswith(said.split()[-1])


def test_decimal_comma_never_changes_a_number_that_the_workbook_stores(load, workbook):
    workbook({"S": [HEADER[1:], ["Q", 1.234], ["Q", "1.234"]]})
    assert [task.expected for task in load("c.xlsx", decimal="comma")] == ["1.234", "1234"]


def test_workbook_with_two_fitting_sheets_must_be_told_which(load, workbook):
    workbook({"Old": [HEADER, ROWS[0]], "New": [HEADER, ROWS[1]]})
    with pytest.raises(InputError, match=r"cases.sheet is needed.*Old, New"):
        load("c.xlsx")
    assert seen(load("c.xlsx", name="id", sheet="New")) == ROWS[1:]


@pytest.mark.parametrize("row", [["=1+1", "Q", 2], ["=A3", "=B3", "=C3"]])
def test_formula_without_a_value_is_not_an_empty_cell(load, workbook, row):
    workbook({"S": [HEADER, row, ROWS[0]]})
    with pytest.raises(InputError, match="row 2: the formula in A2 was never calculated"):
        load("c.xlsx", info="id")


def test_zero_that_a_script_saved_in_place_of_a_result_is_not_the_key(load, workbook, project):
    def replace(old, new):
        with zipfile.ZipFile(project / "benchmarks/b/c.xlsx") as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(project / "benchmarks/b/c.xlsx", "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, part.replace(old, new))

    workbook({"S": [HEADER[1:], ["Q", 0], ["Q", "=1-1"]]})
    # As XlsxWriter saves a formula.
    replace(b"</f>", b"</f><v>0</v>")
    with pytest.raises(InputError, match="row 3: the formula in B3 was never calculated"):
        load("c.xlsx")
    # As a spreadsheet program then saves it.
    replace(b'fullCalcOnLoad="1"', b"")
    assert [task.expected for task in load("c.xlsx")] == ["0", "0"]


def test_merged_cell_belongs_to_every_case_beside_it(load, workbook):
    rows = [["plan", *HEADER[1:]], ["A-201", "Doors?", 1], [None, "Stairs?", 2], [None, "Any?", 3]]
    workbook({"S": rows}, merged=["A2:A3"])
    tasks = load("c.xlsx", instructions=None, template="{plan} {question}")
    assert [task.instructions for task in tasks] == ["A-201 Doors?", "A-201 Stairs?", "Any?"]


def test_question_merged_over_two_keys_is_not_two_cases(load, workbook):
    workbook({"S": [HEADER[1:], ["Q", 1], [None, 2]]}, merged=["A2:A3"])
    with pytest.raises(InputError, match='row 3: "question" is empty'):
        load("c.xlsx")


@pytest.mark.parametrize(
    ("content", "decimal", "keys"),
    [
        ('question,answer\nQ,"1,000"\nQ,1.234', None, ["1,000", "1.234"]),
        ("question;answer\nQ;1.234,5 €\nQ;-0,125", None, ["1234.5 €", "-0.125"]),
        ("question;answer\nQ;1.234\nQ;2.5", None, ["1.234", "2.5"]),
        ("question;answer\nQ;1.234\nQ;1,234", "comma", ["1234", "1.234"]),
        ("question;answer\nQ;1.234\nQ;1,234", "point", ["1.234", "1,234"]),
    ],
)
def test_numbers_follow_the_decimal_mark_of_the_file(load, content, decimal, keys):
    assert [task.expected for task in load("c.csv", content, decimal=decimal)] == keys


def test_decimal_comma_inside_a_text_field_is_left_alone(load):
    content = "question;cost;rooms\nQ;1,5;Rooms 1,2"
    (task,) = load("c.csv", content, expected=["cost", "rooms"], verifiers="json")
    assert task.expected == {"cost": "1.5", "rooms": "Rooms 1,2"}


@pytest.mark.parametrize(
    ("template", "instructions"),
    [
        ("Say: {Buyer's question} {Unit:}", "Say: Q m"),
        ('{Unit:} as {"a": {"b": 1}}', 'm as {"a": {"b": 1}}'),
        ("{Unit:} as {{name}}, {doors: 0} or {'a', 'b'}", "m as {name}, {doors: 0} or {'a', 'b'}"),
    ],
)
def test_template_fills_its_slots_and_keeps_the_rest(load, template, instructions):
    content = "Buyer's question,Unit:,answer\nQ,m,1"
    (task,) = load("c.csv", content, instructions=None, template=template)
    assert task.instructions == instructions


def test_text_that_looks_like_a_number_stays_text(load):
    tasks = load("c.csv", "question;answer\nQ;007\nQ;1,5\nQ;1.234\nQ;NA", verifiers="exact")
    assert [task.expected for task in tasks] == ["007", "1,5", "1.234", "NA"]
    tasks = load(
        "c.yaml", "[{question: Q, answer: 1.10}, {question: Q, answer: no}]", verifiers="exact"
    )
    assert [task.expected for task in tasks] == ["1.10", "no"]


@pytest.mark.parametrize(
    ("file", "content", "fields", "said"),
    [
        ("c.csv", "question,answer\nQ,1\n\nQ, ", {}, 'row 4: "answer" is empty'),
        ("c.csv", "question,answer\nQ,many", {}, "row 2: expected holds no number"),
        ("c.csv", "id,question,answer\na,Q,1\na,Q,2", {"name": "id"}, "row 3: .* also in row 2"),
        ("c.csv", "question;answer\nQ;1,234", {}, "row 2: .*could be 1234 or 1.234"),
        ("c.csv", "question;answer\nQ;1.234", {}, "row 2: .*could be 1.234 or 1234"),
        ("c.csv", 'question,answer\nQ,"1,5"\nQ,"1,234"', {}, "row 3: .*could be 1234"),
        ("c.csv", "question;answer\nQ;2.5", {"decimal": "comma"}, "isn't written with a decimal"),
        ("c.csv", "question,answer\nQ,1,5", {}, "row 2: it has more cells"),
        ("c.csv", "question,answer,x\nQ,1,\nQ,1,5,", {}, "row 3: it has more cells"),
        ("c.csv", 'question,answer\n"Q,1\nQ,2', {}, "row 2: its quotes don't pair up"),
        ("c.csv", "question,answer\nQ,#REF!", {"verifiers": "exact"}, "row 2: .*error #REF!"),
        ("c.csv", "question;answer\nQ;#WERT!", {"verifiers": "exact"}, "row 2: .*error #WERT!"),
        ("c.csv", "question,answer\nQ,#ERROR!", {"verifiers": "exact"}, "row 2: .*error #ERROR!"),
        ("c.csv", "question,answer\nQ,Err:502", {}, "row 2: .*error Err:502"),
        ("c.csv", "question,answer\nQ,4.00638E+12", {}, "row 2: .*cut short"),
        ("c.csv", "question,answer\nQ,2-Jan", {}, "row 2: expected is a date"),
        ("c.csv", "question,answer\nQ,=C2*2", {}, "row 2: expected is a formula"),
        ("c.csv", "Any?,1\nquestion,answer\nWhy?,2", {}, "row 1: .*above the header"),
        ("c.csv", "question,answer\nQ,1\nanswer,question\n2,3", {}, "row 3: .*another order"),
        ("c.csv", CLEAN, {"instructions": None, "template": "{{ Question }}"}, "Write {Question}"),
        ("c.csv", "question,answer\nQ,1\nTotal,1", {}, "row 3: this is a row of totals"),
        ("c.csv", "question,answer,Answer ,answer\nQ,1,2,3", {}, 'two columns are named "answer"'),
        ("c.csv", "question,answers\nQ,1", {}, 'line 5: cases.expected .*Did you mean "answers"'),
        ("c.csv", "question,answer\n", {}, "holds no cases"),
        ("c.csv", "question,answer,f\nQ,1,a.pdf", {"files": "f"}, "row 2: .*a.pdf doesn't exist"),
        ("c.csv", "question,answer,f\nQ,1," + "x" * 300, {"files": "f"}, "row 2: .*doesn't exist"),
        ("c.csv", "question,answer,f\nQ,1,c.csv", {"files": "f"}, "would send the cases file"),
        ("c.csv", CLEAN, {"encoding": "latin-99"}, "cases.encoding isn't an encoding"),
        ("c.csv", CLEAN, {"expected": None}, "cases.expected is missing"),
        ("c.csv", CLEAN, {"template": "{question}"}, "either instructions .* or a template"),
        ("c.csv", CLEAN, {"info": "solution"}, "looks like an answer key"),
        ("c.csv", CLEAN, {"limits": {"max_turn": 1}}, 'cases.limits.max_turn .*"max_turns"'),
        ("c.csv", None, {}, "line 3: cases.file names benchmarks/b/c.csv, which isn't a file"),
        ("c.xls", "", {}, "cases.file must end in one of"),
        ("c.xlsx", CLEAN, {}, "can't be read as a workbook"),
        ("c.jsonl", '{"question": "Q", "answer": 1}\n{"qu', {}, "line 2: this isn't valid JSON"),
        ("c.jsonl", '{"question": "Q", "answer": 1}\n{"question": "Q"}', {}, "line 2: .*no answer"),
        ("c.jsonl", '{"answer": ' + "[" * 101 + "]" * 101 + "}", {}, "line 1: .*100 levels"),
        ("c.yaml", "- answer: 1 #2\n  question: Is order #42 late?", {}, "line 2: .*a comment"),
        ("c.json", "[1]", {}, "case 1: a case must be a mapping"),
        ("c.yaml", "- {question: Q, answer: 1}\n- {question: Q}", {}, "line 2: .*no answer key"),
    ],
)
def test_faulty_cases_name_the_place_and_the_cause(load, file, content, fields, said):
    with pytest.raises(InputError, match=said):
        load(file, content, **fields)


@pytest.mark.parametrize("role", ["name", "instructions", "info", "files", "template"])
def test_key_column_cannot_also_be_sent(load, role):
    fields = {"instructions": None, role: "Q {Door Count}"} if role == "template" else {}
    with pytest.raises(InputError, match=r'would send "Door Count" to the agent.*\Z'):
        load("c.csv", CLEAN, expected="door_count", **(fields or {role: "Door Count"}))


def test_every_faulty_row_is_reported_at_once(load):
    with pytest.raises(InputError, match=r"(?s)row 2: .*row 11: .*And 5 more"):
        load("c.csv", "question,answer\n" + "Q,\n" * 15)


def test_zero_and_false_are_answer_keys(load):
    lines = '{"question": "Q", "answer": 0}\n{"question": "Q", "answer": false}'
    assert [task.expected for task in load("c.jsonl", lines, verifiers="exact")] == [0, False]


async def test_agent_gets_only_the_named_columns_and_no_folder(load, project, score):
    write_files(project, {"benchmarks/b/defective/a.txt": "A", "benchmarks/b/b.txt": "B"})
    (task,) = load(
        "c.csv",
        "room,floor,doors,kind,notes,plans,labels\n"
        "{floor},2,9173,oak,PRIVATE,defective\\a.txt; b.txt,x; y",
        instructions=None,
        template='Survey {room}. Reply {"doors": 0} {{in JSON}}.',
        expected=["doors", "kind"],
        info=["floor"],
        files="plans",
        tags="labels",
        verifiers=["json"],
        limits={"max_turns": 3},
    )
    starts = []

    async def script(caller):
        starts.append(caller.start)
        return await answering({"doors": 9173, "kind": "pine"})(caller)

    assert (await score(task, script)).outcome == ("completed", 0.5)
    instructions = 'Survey {floor}. Reply {"doors": 0} {in JSON}.'
    (start,) = starts
    assert start["task"] == {"name": "b-1", "instructions": instructions, "info": {"floor": "2"}}
    assert start["files"] == ["task-resources/a.txt", "task-resources/b.txt"]
    assert (start["max_turns"], task.tags) == (3, ("x", "y"))
    assert "PRIVATE" not in json.dumps(start)


def test_format_of_the_file_does_not_change_the_exam(load):
    hashes = {Exam(load(f, SAVED[f])[0]).hash for f in ("title.csv", "list.json", "cases.yaml")}
    assert len(hashes) == 1


def test_one_case_can_be_run_by_its_name(load):
    load("c.csv", CLEAN)
    assert Project().task("b-2").expected == "1200"


def test_json_lines_load_without_heavy_libraries(load):
    load("c.jsonl", SAVED["lines.jsonl"])
    code = (
        "import sys; from plural_runner.project.loader import Project; Project().benchmark('b');"
        "print(*{'openpyxl', 'numpy', 'aiohttp', 'sqlalchemy', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_tags_that_differ_only_in_spacing_are_one_tag(load):
    tasks = load("c.csv", "question,answer,tag\nA,1,in  house\nB,2,in house\n", tags="tag")
    assert {task.tags for task in tasks} == {("in house",)}
