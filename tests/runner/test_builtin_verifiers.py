import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plural import InputError, ObservedEpisode, Task, built_in
from plural_runner.definitions.builtin.numerals import last_number
from plural_runner.job.plan import Exam
from tests.support.data import public_data
from tests.support.scripted import answering


def mark(kind, key, answer, **options):
    verifier = built_in(kind, **options)
    assert verifier.fault_in_key(key) is None
    return verifier.check(ObservedEpisode(answer=answer, expected=key)).score


@pytest.mark.parametrize(
    ("key", "answer", "right"),
    [
        ("Paris", " Paris\n", 1),
        ("Paris", "paris", 0),
        ("Paris", "It is Paris", 0),
        ("007", 7, 0),
        ("12", 12.0, 1),
        (True, 1, 0),
        (True, "True", 1),
        ("TRUE", True, 1),
        ("TRUE", "true", 0),
        ("caf\u00e9", "cafe\u0301", 1),
        ("New\u00a0York", "New York", 1),
        ("a\nb", "a\r\nb", 1),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 1),
        ("null", None, 0),
    ],
)
def test_exact_forgives_only_what_nobody_can_see(key, answer, right):
    assert mark("exact", key, answer) == right


def test_exact_can_ignore_case():
    assert mark("exact", "Straße", "STRASSE", ignore_case=True) == 1


NUMBERS = {
    "1,000": "1000",
    "There are 711.": "711",
    "12 doors on A-201": "12",
    "12 doors on A\u2011201, rev B2, v1.2": "12",
    "$1,234.50": "1234.5",
    "-$5": "-5",
    "$-5": "-5",
    "The balance is -£   1,200.00": "-1200",
    "-US$45.10": "-45.1",
    "-CHF\u00a045.10": "-45.1",
    "-R$ 45,10": "-45.1",
    "$10-$12": "12",
    "- $5": "5",
    "Total 120 USD 31-01-2027": "120",
    "USD1200": "1200",
    "RM1,200 for RM101": "1200",
    "\u22123 °C": "-3",
    "**-7**": "-7",
    "- 7": "7",
    "10-12": "12",
    "10\u201312": "12",
    "20 - 8": "8",
    "45%": "45",
    ".5": "0.5",
    "\uff11\uff0c\uff12\uff13\uff14\uff0e\uff15": "1234.5",
    "\uff0d\uff10\uff0e\uff15": "-0.5",
    "It costs Rs.100": "100",
    "1,5": "1.5",
    "0,125": "0.125",
    "1.234,56 €": "1234.56",
    "1.234.567": "1234567",
    "1,00,000": "100000",
    "1'000": "1000",
    "1\u202f000": "1000",
    "about 25 000 km": "25000",
    "In 2020 100 were sold": "100",
    "1,2,3": "3",
    "3, 4": "4",
    "3/4": "0.75",
    "1 1/2 cups": "1.5",
    "1½": "1.5",
    "-½": "-0.5",
    '2-1/2"': "2.5",
    "The team's share - 3/4": "0.75",
    "Answer \u2013 3/4": "0.75",
    "2.5 \u00d7 10⁻⁴": "0.00025",
    "3x10⁸ m/s": "3e8",
    "18 doors【4:0†plan2.pdf】.": "18",
    "Après vérification des factures, le montant total est de 1 234,56 €.": "1234.56",
    "-1/2": "-0.5",
    "2.5e3": "2500",
    "42, as of 2027-01-02": "42",
    "42 on 1/2/2027 at 10:30": "42",
    "42 on 02.01.2027": "42",
    r"\boxed{18}": "18",
    r"$\boxed{\$1{,}000}$": "1000",
    r"70\,000": "70000",
    r"\boxed{\frac{3}{4}}": "0.75",
    r"-\dfrac{1}{2}": "-0.5",
    r"18 \text{ cm}^2": "18",
    "18 m^2 or 18 m²": "18",
    "18 kg of CO_2": "18",
    "It is _18_": "18",
    r"3 \times 10^{8}": "3e8",
    "答案是18个": "18",
    "Step 1\nSo 5\nThanks": "5",
    "12345678901234567890123": "12345678901234567890123",
}


@pytest.mark.parametrize("text", NUMBERS)
def test_number_reads_the_last_number_as_people_write_it(text):
    assert last_number(text) == Decimal(NUMBERS[text])


@pytest.mark.parametrize(
    ("key", "answer", "options", "right"),
    [
        ("11", "711", {}, 0),
        ("201", "See A-201", {}, 0),
        ("5", "1,5", {}, 0),
        ("1/2", "3/2", {}, 0),
        ("3 + 4 = 7", "7", {}, 1),
        ("0.75 (3/4)", "3/4", {}, 1),
        ("3 and 4 #### 7", "7", {}, 1),
        (200, [1, 200], {}, 1),
        (12, {"doors": 12.0}, {}, 1),
        (1, True, {}, 0),
        (0, None, {}, 0),
        ("10" * 40, "10" * 39 + "11", {}, 0),
        (1.1, "1.2", {"tolerance": 0.1}, 1),
        (1.1, "1.21", {"tolerance": 0.1}, 0),
        (-200, "-198", {"relative_tolerance": 0.01}, 1),
        (-200, "-197", {"relative_tolerance": 0.01}, 0),
    ],
)
def test_number_compares_values(key, answer, options, right):
    assert mark("number", key, answer, **options) == right


@pytest.mark.parametrize(
    ("key", "answer", "right"),
    [
        ("B", "b", 1),
        ("(B)", "The answer is **B**.", 1),
        ("B", "I think it's (B), e.g. as I'd said", 1),
        ("B", "A good guess is B", 1),
        ("B", "B) Plan A-201", 1),
        ("A", "A is correct", 1),
        ("A", "A\nBecause it fits", 1),
        ("A", "A door", 0),
        ("A", "Option A best describes it.", 1),
        ("A", "The answer is A given the data.", 1),
        ("A", "Answer: A **Paris**", 1),
        ("A", "The answer is a **mammal**", 0),
        ("A", "It is not option A here", 0),
        ("B", "**B**. The whale is a **mammal**.", 1),
        ("B", "B) A $50 fee applies", 1),
        ("B", "B) Vitamin A deficiency at 25 °C", 1),
        ("B", "a **b**", 0),
        ("C", 'C. This is a "force majeure" clause.', 1),
        ("yes", "Yes. There are no **exclusions** on invoice no. 4411.", 1),
        ("yes", "Yes, flight no. 212 is on time.", 1),
        ("no", "I would say no. 91 is 7 times 13.", 1),
        ("no", "Unfortunately no. 45 days have passed.", 1),
        ("no", "The answer is No. 2 are missing.", 1),
        ("B", "A or B", 0),
        ("B", "A B C D", 0),
        ("B", "b/c", 0),
        ("B", "B-C", 0),
        ("B", ["A", "B"], 0),
        ("B", "It is not B", 0),
        ("B", "Both", 0),
        ("yes", "Yes, no doubt.", 1),
        ("no", "Yes and no", 0),
        ("no", "I know nothing", 0),
        (True, True, 1),
        ("FALSE", False, 1),
    ],
)
def test_choice_needs_the_key_and_no_other_option(key, answer, right):
    assert mark("choice", key, answer) == right


def test_choice_tells_an_option_from_one_that_holds_it():
    options = ["approved", "not approved", "needs_review"]
    answers = ["Approved.", "It is not approved", "needs review", "approved or needs_review"]
    marks = [[mark("choice", key, each, options=options) for each in answers] for key in options]
    assert marks == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize("answer", ["It is **not** approved.", "*Not* approved", "_not_ approved"])
def test_choice_reads_a_denial_that_is_emphasized(answer):
    options = ["approved", "not approved"]
    assert [mark("choice", key, answer, options=options) for key in options] == [0, 1]


def test_non_refundable_is_not_refundable():
    answer = "Non-refundable."
    assert mark("contains", "refundable", answer, ignore_case=False) == 0
    assert mark("choice", "refundable", answer, options=["refundable", "final"]) == 0
    assert mark("choice", "non-refundable", answer, options=["refundable", "non-refundable"]) == 1


@pytest.mark.parametrize(
    ("key", "answer", "right"),
    [
        ("New York", "It is in new\nyork.", 1),
        ("cat", "concatenate", 0),
        (11, "711, 11.5, 2.11 or -11", 0),
        ("11", "It is 11.", 1),
        ("C++", "Use C++.", 1),
        ("don't", "I don\u2019t", 1),
        ("北京", "首都是北京市", 1),
        (["red", "blue"], "blue and red", 1),
        (["red", "blue"], "blue", 0),
        ("red", {"colour": "red"}, 1),
    ],
)
def test_contains_looks_for_whole_words(key, answer, right):
    assert mark("contains", key, answer) == right


def test_regex_takes_the_key_or_an_option_as_its_pattern():
    assert mark("regex", r"^INV-\d{4}$", "INV-0042\n") == 1
    assert mark("regex", r"^INV-\d{4}$", "inv-0042") == 0
    assert mark("regex", None, "inv-0042", pattern=r"INV-\d+", ignore_case=True) == 1
    assert mark("regex", "7", "Final: 6. No. Final: 7. 9", pattern=r"Final: (\d+)") == 1
    assert mark("regex", "6", "Final: 6. No. Final: 7. 9", pattern=r"Final: (\d+)") == 0


@pytest.mark.parametrize(
    ("key", "answer", "share"),
    [
        ({"a": 1, "b": {"c": 2, "d": [3, 4]}}, {"a": 1.0, "b": {"c": 2, "d": [4, 3]}}, 2 / 3),
        ({"a": 1}, 'Sure [1]:\n```json\n{"a": 1, "extra": {"a": 2}}\n```', 1),
        ({"a": 1}, 'Not {"a": 1} but {"a": 2}', 0),
        ('{"a": 1, "b": 2}', {"a": 1}, 0.5),
        ({"total": "1.50", "paid": "TRUE"}, {"total": 1.5, "paid": True}, 1),
        ({"a": "$1,200.50", "b": "-12,50 €"}, {"a": 1200.5, "b": -12.5}, 1),
        ({"a": "12.50", "b": "1.234", "c": "$5"}, {"a": "12,50", "b": "1,234", "c": "€5"}, 1 / 3),
        (
            {"a": '["x", "y"]', "b": '["x"]', "c": "x"},
            {"a": ["x", "y"], "b": [], "c": ["x"]},
            1 / 3,
        ),
        ({"id": "007", "version": "1.10"}, {"id": 7, "version": "1.1"}, 0),
        ({"paid": True, "n": 0}, {"paid": 1, "n": False}, 0),
        ({"a": None, "b": None}, {"a": None}, 0.5),
        ({"a": [], "b": {}}, {"a": [1], "b": {"c": 1}}, 0),
        ({"a": 1}, "[" * 5000, 0),
        ([1, 2], "[1, 2]", 1),
    ],
)
def test_json_gives_credit_by_field(key, answer, share):
    assert mark("json", key, answer) == pytest.approx(share)


@pytest.mark.parametrize(
    ("kind", "key", "said"),
    [
        ("exact", None, "is missing"),
        ("exact", " ", "is missing"),
        ("number", "A-201", "holds no number"),
        ("number", "2027-01-02", "holds no number"),
        ("number", "10-12", "is a range"),
        ("number", "(12.50)", "may or may not be negative"),
        ("number", "12.50-", "may or may not be negative"),
        ("number", [1, 2], "several numbers"),
        ("number", "12'-6\"", "several numbers"),
        ("number", "2h 30m", "several numbers"),
        ("number", "$1,200 (FY 2024)", "several numbers"),
        ("choice", "approve", "no other options"),
        ("contains", ["red", ""], "blank"),
        ("regex", "(", "isn't a regular expression"),
        ("json", "{}", "isn't a JSON object"),
    ],
)
def test_key_that_cannot_be_scored_is_refused_before_any_trial(kind, key, said):
    with pytest.raises(InputError, match=said):
        Task(name="t", instructions="Answer.", expected=key, verifiers=[kind])


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        ("numbr", {}, 'Did you mean "number"'),
        ("number", {"tolerence": 1}, 'Did you mean "tolerance"'),
        ("number", {"tolerance": -1}, "tolerance must be a number from 0"),
        ("choice", {"options": ["a", "A"]}, "each one different"),
        ("regex", {"pattern": "["}, "pattern isn't a regular expression"),
    ],
)
def test_wrong_option_is_named(kind, options, said):
    with pytest.raises(InputError, match=said):
        built_in(kind, **options)


_TEXT = st.text('019,./:^-e{}[]"\\ ½٣aB\n') | st.text()
_ANSWERS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | _TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@given(_ANSWERS)
def test_no_answer_makes_a_built_in_raise(answer):
    keys = {"exact": 1, "number": 1, "choice": "A", "contains": 1, "regex": "1", "json": {"a": 1}}
    for kind, key in keys.items():
        assert 0 <= mark(kind, key, answer) <= 1


@pytest.mark.parametrize("answer", ["9" * 1_000_001, "1/0", "1/" + "9" * 5000, "9e999"], ids=len)
def test_enormous_number_scores_zero(answer):
    assert mark("number", 5, answer, tolerance=1) == 0


def test_number_agrees_with_every_published_gsm8k_label():
    folder = public_data("gsm8k")
    keys, solutions = (
        map(json.loads, (folder / name).read_bytes().splitlines())
        for name in ("test.jsonl", "example_model_solutions.jsonl")
    )
    check = built_in("number").check
    agreed = [
        check(ObservedEpisode(answer=each["solution"], expected=key["answer"])).score
        == each["is_correct"]
        for key, systems in zip(keys, solutions, strict=True)
        for each in systems.values()
        if isinstance(each, dict)
    ]
    assert agreed == [True] * 5276


async def test_options_reach_the_worker_and_the_hash(score):
    def task(name, tolerance):
        verifier = built_in("number", tolerance=tolerance)
        return Task(name=name, instructions="Pi?", expected=3.14, verifiers=[verifier])

    scored = await score([task("loose", 0.2), task("tight", 0.01)], answering("3"))
    assert scored.outcomes == {"loose": ("completed", 1), "tight": ("completed", 0)}
    assert Exam(task("pi", 0.2)).hash != Exam(task("pi", 0.01)).hash


@pytest.mark.parametrize("answer", ["It cannot be B", "It is not `B`", "Not $B$", "not [B]"])
def test_choice_gives_nothing_for_ruling_out_the_key(answer):
    assert mark("choice", "B", answer) == 0


def test_json_takes_the_last_object_however_many_come_before_it():
    working = "".join(f'Row [{row}] gives {{"total": {row}}}.\n' for row in range(60))
    answer = working + '```json\n{"total": 99}\n```'
    assert mark("json", {"total": 99}, answer) == 1
    assert mark("json", {"total": 24}, answer) == 0


def test_choice_doesnt_take_the_agent_speaking_of_itself_for_option_i():
    assert mark("choice", "B", "I was unsure, but B") == 1


def test_json_finds_the_object_after_any_number_of_checkboxes_and_links():
    assert mark("json", {"total": 9}, "- [x] see [here](a)\n" * 100 + '{"total": 9}') == 1
