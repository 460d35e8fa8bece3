import functools
import re
from typing import Any

from attrs import frozen

from plural.protocol.errors import FieldError
from plural_runner.definitions import fields
from plural_runner.definitions.builtin.text import as_whole_words, loosely, texts, verdict
from plural_runner.definitions.verifier import ObservedEpisode, VerifierOutput

_USUAL = (tuple("abcdefghij"), ("yes", "no"), ("true", "false"))
_NEGATION = (
    r"(?P<negated>(?:\b(?:can)?not|n't|\bnever)[*`]{0,3} (?:(?:be|option|an?) )?[(\[\"'*`$]{0,3})"
)
# "A door", "I think" and "no doubt" name no option, but "A or B" and "A is right" do.
_AS_A_WORD = r"(?! (?!(?:or|and|nor|is|was|seems|because|since|as|but|if|[b-j])\b)\w)"
# After any other word, "no. 4" is a number.
_BEFORE_A_NO = r"is|be|so|say|but|then|thus|hence|afraid|answer|therefore|\w+ly"
# What tells such a word from an option only while the letter case is still known.
_CLARIFICATIONS = [
    (re.compile(r"\b([Oo]ption|[Cc]hoice|[Aa]nswer is) A(?= )"), r"\1 (A)"),
    (re.compile(r"""\b(a|no|[B-J][).][* ]{1,4}A) [*"'`$€£]{1,3}(?=\w)"""), r"\1 "),
    (re.compile(rf"\b(?!(?:{_BEFORE_A_NO}) )(\w+) no\. ?(?=\d)", re.IGNORECASE), r"\1 "),
]


@frozen(kw_only=True)
class Choice:
    """The answer names the key and no other option, in any letter case.

    Without *options*, they are A to J, yes and no, or true and false, whichever holds the key.
    """

    options: tuple[str | bool | int, ...] = ()

    def __attrs_post_init__(self) -> None:
        labels = [_label(option) for option in self.options]
        if len(labels) == 1 or not all(labels) or fields.repeated(labels):
            raise FieldError("must list two or more, each one different.", ("options",))

    def __call__(self, episode: ObservedEpisode) -> VerifierOutput:
        key = _label(episode.expected)
        answer = " | ".join(line for part in texts(episode.answer) for line in part.splitlines())
        labels, answer = self._labels(key), loosely(answer)
        # A longer option may itself hold such words, and must be found as it is written.
        for pattern, clearer in _CLARIFICATIONS if " " not in "".join(labels) else ():
            answer = pattern.sub(clearer, answer)
        named: dict[str, None] = {}
        for found in _mentions(labels).finditer(_folded(answer)):
            named[("not " if found["negated"] else "") + found["option"]] = None
        return verdict(list(named) == [key], ", ".join(named) or "no option", key)

    def _labels(self, key: str) -> tuple[str, ...]:
        if self.options:
            return _labels_of(self.options)
        return next((usual for usual in _USUAL if key in usual), ())

    def fault_in_key(self, expected: Any) -> str | None:
        key = _label(expected)
        if key in self._labels(key):
            return None
        if self.options:
            return "isn't one of the options"
        return "isn't A to J, yes, no, true or false, and no other options are listed"


def _folded(text: str) -> str:
    return loosely(text.replace("_", " ")).casefold()


def _label(option: Any) -> str:
    label = _folded(" ".join(texts(option)))
    letter = re.fullmatch(r"\(?([a-z])[).]", label)
    return letter[1] if letter else label


@functools.lru_cache(maxsize=256)
def _labels_of(options: tuple[str | bool | int, ...]) -> tuple[str, ...]:
    return tuple(map(_label, options))


@functools.lru_cache(maxsize=256)
def _mentions(labels: tuple[str, ...]) -> re.Pattern[str]:
    """The longest comes first, so that the option "not approved" isn't read as a denial."""
    patterns = []
    for label in sorted(labels, key=len, reverse=True):
        pattern = as_whole_words(label)
        if len(label) == 1 and label.isalpha():
            # Not the d of "I'd", the e of "e.g.", the C of "°C" or the A of "A-201".
            pattern = rf"(?<!°)(?<!\w')(?<!\b\w\.){pattern}(?!['.]\w|-\w\w)"
        pattern += r"(?! was\b)" if label == "i" else ""
        patterns.append(pattern + (_AS_A_WORD if label in ("a", "i", "no") else ""))
    return re.compile(rf"{_NEGATION}??(?P<option>{'|'.join(patterns)})")
