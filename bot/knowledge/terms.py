"""Tokenization for lexical search: stemmed words, character n-grams and exact identifiers."""

import re
import unicodedata
from functools import lru_cache

from bm25s.stopwords import STOPWORDS_EN_PLUS  # type: ignore[import-untyped]
from py_rust_stemmers import SnowballStemmer  # type: ignore[import-untyped]

# Scripts without spaces between words, or with attached particles: Thai, Lao, Myanmar, Khmer, katakana, Han, Hangul.
UNSEGMENTED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
HIRAGANA = "\u3041-\u309f"
INDIC = "\u0900-\u0963\u0970-\u0dff"  # \w excludes their vowel signs.
UNSEGMENTED_RUN = re.compile(f"[{UNSEGMENTED}]+|[{HIRAGANA}]+")
GRAMMATICAL_ENDING = re.compile(f"[{HIRAGANA}]{{1,2}}$|.*(?:ます|です|ません)")
WORD = re.compile(rf"(?:[^\W\d_]|[{INDIC}])+|\d+")
COMPOUND_WORD = re.compile(r"[^\W_]+(?:[-_][^\W_]+)*")
ALPHANUMERIC_CODE = re.compile(r"[a-z]\d|\d[a-z]+\d")  # Matches e42 and 0x80070005, but not 2nd or 10am.
PREFIXED_NUMBER = re.compile(r"\b([a-z]+)-?(\d+)\b")  # The e42 of "e42-related".
NAMED_NUMBER = re.compile(r"(?<![\w'’])(?:error|code|status|http|e)[ :#]{1,3}(\d{3,})\b")
CODE_CHARACTER = re.compile(r"[\d_]")
DASHES = re.compile("[\u2010-\u2013\u2212]")
STOPWORDS = {*STOPWORDS_EN_PLUS, "hello", "hey", "hi", "ok", "okay", "please", "sure", "thank", "thanks", "yeah", "yes"}

_stem_word = lru_cache(maxsize=100_000)(SnowballStemmer("english").stem_word)


def extract_words(text: str) -> list[str]:
    text = _normalize_text(text)
    words = [_stem_word(word) for word in WORD.findall(UNSEGMENTED_RUN.sub(" ", text)) if word not in STOPWORDS]
    for run in UNSEGMENTED_RUN.findall(text):
        if not GRAMMATICAL_ENDING.match(run):
            size = 2 if run[0] >= HIRAGANA[0] else 3  # Thai and its neighbors are alphabets, whose bigrams are common.
            words += [run[index : index + size] for index in range(max(1, len(run) - size + 1))]
    return words


def extract_codes(text: str) -> set[str]:
    """Return identifiers such as E-4012, ERR_TIMED_OUT and "error 503", without their separators."""
    if not CODE_CHARACTER.search(text):
        return set()
    text = UNSEGMENTED_RUN.sub(" ", _normalize_text(text))
    candidates = " ".join(filter(CODE_CHARACTER.search, text.split()))
    codes = {*map("".join, PREFIXED_NUMBER.findall(candidates)), *NAMED_NUMBER.findall(text)}
    for compound in COMPOUND_WORD.findall(candidates):
        code = compound.replace("-", "").replace("_", "")
        if "_" in compound or ALPHANUMERIC_CODE.search(code):
            codes.add(code)
    return codes


def extract_terms(text: str) -> list[str]:
    return [*extract_words(text), *sorted(extract_codes(text))]


def get_code_pattern(code: str) -> str:
    """Return the same value for codes that differ only in their numbers, such as e42 and e17."""
    return re.sub(r"\d+", "#", code)


def _normalize_text(text: str) -> str:
    return DASHES.sub("-", unicodedata.normalize("NFKC", text).casefold())
