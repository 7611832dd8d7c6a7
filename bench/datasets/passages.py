"""Short English passages from two dictionaries, as Debian packages them.

dict-gcide is the GNU Collaborative International Dictionary of English (GPL), which derives from
Webster's 1913 dictionary. wordnet-base is Princeton University's WordNet 3.0.
"""

import gzip
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scripts.command_line import UserError

_MIN_WORDS = 2
# Cutting at the first length gives just over a million passages, and the second as many again.
_MAX_WORDS = (7, 4)

# Pronunciations between backslashes, notes in brackets, and attributions such as "--Shak."
_GCIDE_MARKUP = re.compile(r"\\[^\\]*\\|\[[^\[\]]*\]|--[A-Z][\w. ]*|[{}*`\"]")
_CLAUSE_END = re.compile(r"[.;:?!](?:\s|$)")
_WORD = re.compile(r"[A-Za-z][A-Za-z'-]*,?")


def _gcide_paragraphs(path: Path) -> Iterator[str]:
    for paragraph in gzip.decompress(path.read_bytes()).decode("latin-1").split("\n\n"):
        yield _GCIDE_MARKUP.sub(" ", paragraph)


def _wordnet_glosses(paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        for line in path.read_text("latin-1").splitlines():
            yield line.partition(" | ")[2]


def _cut(clause: str, max_words: int) -> Iterator[str]:
    """Cuts a clause into as few pieces as fit, of about equal length and with no overlap."""
    words = _WORD.findall(clause.lower())
    if len(words) >= _MIN_WORDS:
        pieces = -(-len(words) // max_words)
        for piece in range(pieces):
            start, end = (len(words) * edge // pieces for edge in (piece, piece + 1))
            yield " ".join(words[start:end]).rstrip(",")


def _dictionaries(share_directory: Path) -> list[Path]:
    packages = {share_directory / "dictd/gcide.dict.dz": "dict-gcide"}
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        packages[share_directory / f"wordnet/data.{part_of_speech}"] = "wordnet-base"
    for path, package in packages.items():
        if not path.exists():
            raise UserError(f"{path} is missing; install the package {package}")
    return list(packages)


def passage_sources(share_directory: Path) -> list[Path]:
    """The files that decide what the passages are, this one among them."""
    return [*_dictionaries(share_directory), Path(__file__)]


def read_passages(share_directory: Path, wanted: int) -> list[str]:
    """Returns distinct passages in the dictionaries' order, in lower case as the model reads them.

    If there are fewer than `wanted`, shorter cuts of the same text follow.
    """
    gcide, *wordnet = _dictionaries(share_directory)
    clauses = [
        clause
        for source in (_gcide_paragraphs(gcide), _wordnet_glosses(wordnet))
        for text in source
        for clause in _CLAUSE_END.split(text)
    ]
    passages: dict[str, None] = {}
    for max_words in _MAX_WORDS:
        if len(passages) < wanted:
            passages |= dict.fromkeys(cut for clause in clauses for cut in _cut(clause, max_words))
    return list(passages)
