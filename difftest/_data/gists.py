"""What an error message says, apart from the numbers, shapes and dtypes of the call that drew it."""

import re

PLACEHOLDER = "#"  # stands for a number, a shape or a dtype

_NUMBER = r"0x[0-9a-fA-F]+|-?\d[\d.e+-]*|(?<=got )(?i:nan|-?inf)\b"
_SIZED_DTYPE = r"(?i:b?float(?:16|32|64)|u?int(?:8|16|32|64)|complex(?:32|64|128))"
# A capital starts a word inside a name such as FloatTensor. The letters of `belongs` and `floating` are no dtype.
_NAMED_DTYPE = (
    r"(?:(?<![A-Za-z])(?:half|double|float|long|bool)|Half|Double|Float|Long|Bool)(?![a-z])"
    r"|\b(?:Int|Byte|Char|Short|Complex(?![a-z])|HALF|DOUBLE|FLOAT|LONG|BOOL)(?![a-z])"
)
_PARTICULAR = re.compile(f"c10::|{_SIZED_DTYPE}|{_NUMBER}|{_NAMED_DTYPE}")
# Brackets go only if nothing else is left in them. Those that hold words, such as a primitive's name, tell errors apart.
_ITEMS = rf"(?:[\s,.:*?x{PLACEHOLDER}-]|None|nan|inf|True|False|(?<={PLACEHOLDER})j|(?:torch|mindspore)\.)*"
_BRACKETS = re.compile(rf"\({_ITEMS}\)|\[{_ITEMS}\]|\{{{_ITEMS}\}}")
_RUN = re.compile(rf"{PLACEHOLDER}(?:[\s,]*{PLACEHOLDER})+")


def masked(message: str) -> str:
    """The message on one line, with a placeholder for each number, shape and dtype, or run of them."""
    text, changes = _PARTICULAR.sub(PLACEHOLDER, " ".join(message.split())), 1
    while changes:
        text, changes = _BRACKETS.subn(PLACEHOLDER, text)
    return _RUN.sub(PLACEHOLDER, text)


def gist(message: str) -> str:
    """The message without its numbers, shapes and dtypes. Two errors are the same if their gists are."""
    return " ".join(masked(message).replace(PLACEHOLDER, "").split())
