"""Texts that people might search the dictionaries' passages with, as Debian packages them.

perl-doc is Perl's manual (Artistic licence or GPL), by Larry Wall and others. anarchism is An
Anarchist FAQ (GPL), by its editorial collective. dict-foldoc is The Free On-line Dictionary of
Computing (GFDL), edited by Denis Howe. wordnet-base is Princeton University's WordNet 3.0.
"""

import gzip
import html
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from scripts.command_line import UserError

_MIN_WORDS = 4
_MAX_WORDS = 20

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
_PLAIN_SENTENCE = re.compile(r"[A-Z][A-Za-z0-9 ,'\"()-]*[.?]?")  # It has no code or markup left.

_POD_HEADING = re.compile(r"^=head\d +(.*)$", re.MULTILINE)
_POD_FORMATTING = re.compile(r"[A-Z]<([^<>]*)>")
_HTML_BLOCK = re.compile(r"</?(?:p|h\d|li|br|blockquote)\b[^>]*>", re.IGNORECASE)
_HTML_TAG = re.compile(r"<[^>]*>")
_SECTION_NUMBER = re.compile(r"^\s*(?:[A-J]\.)?\d[\d.]*\s")
_FOLDOC_MARKUP = re.compile(r"<[^<>]*>|[{}]")  # Subject labels, and braces around references.


def _files(share_directory: Path, pattern: str, package: str) -> list[Path]:
    paths = sorted(share_directory.glob(pattern))
    if not paths:
        raise UserError(f"{share_directory / pattern} is missing; install the package {package}")
    return paths


def _plain_sentences(paragraphs: Iterable[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        for sentence in _SENTENCE_END.split(" ".join(paragraph.split())):
            fits = _MIN_WORDS <= len(sentence.split()) <= _MAX_WORDS
            if fits and _PLAIN_SENTENCE.fullmatch(sentence):
                yield sentence


def _questions(paragraphs: Iterable[str]) -> Iterator[str]:
    return (sentence for sentence in _plain_sentences(paragraphs) if sentence.endswith("?"))


def _questions_and_titles(share_directory: Path) -> Iterator[str]:
    """The headings and questions of Perl's manual, and the questions of An Anarchist FAQ."""
    for path in _files(share_directory, "perl/*.*.*/pod/*.pod", "perl-doc"):
        text = _POD_FORMATTING.sub(r"\1", path.read_text("latin-1"))
        yield from _plain_sentences(_POD_HEADING.findall(text))
        yield from _questions(text.split("\n\n"))
    for path in _files(share_directory, "doc/anarchism/html/*.html", "anarchism"):
        blocks = _HTML_BLOCK.split(path.read_text("latin-1"))
        texts = (html.unescape(_HTML_TAG.sub("", block)) for block in blocks)
        yield from _questions(_SECTION_NUMBER.sub("", text) for text in texts)


def _keywords(share_directory: Path) -> Iterator[str]:
    """The single words that occur in WordNet's sense-tagged texts, so they are in common use."""
    (path,) = _files(share_directory, "wordnet/cntlist.rev", "wordnet-base")
    words = (line.partition("%")[0] for line in path.read_text("latin-1").splitlines())
    return (word for word in words if word.isalpha())


def _sentences_on_computing(share_directory: Path) -> Iterator[str]:
    (path,) = _files(share_directory, "dictd/foldoc.dict.dz", "dict-foldoc")
    text = gzip.decompress(path.read_bytes()).decode("latin-1")
    sentences = _plain_sentences(_FOLDOC_MARKUP.sub("", part) for part in text.split("\n\n"))
    return (sentence for sentence in sentences if sentence.endswith("."))


_READERS: dict[str, Callable[[Path], Iterator[str]]] = {
    "questions": _questions_and_titles,
    "keywords": _keywords,
    "other-subject": _sentences_on_computing,
}

KINDS = tuple(_READERS)


def read(kind: str, share_directory: Path) -> list[str]:
    """Returns every distinct text of one of `KINDS`, in lower case like the passages."""
    return list(dict.fromkeys(text.lower() for text in _READERS[kind](share_directory)))
