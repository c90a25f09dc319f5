"""docs/api-cpp.md is current, and has all of the public headers and nothing private."""

import re

import pytest

import api_cpp

PAGE = api_cpp.PAGE.read_text(encoding="utf-8")
HEADERS = sorted(
    path.relative_to(api_cpp.INCLUDE).as_posix()
    for path in api_cpp.INCLUDE.rglob("*.hpp")
    if path.parent.name != "detail"
)


def public_text(source):
    """A header without its private parts and its function bodies.

    It relies on clang-format's layout, so it shares nothing with the generator's parser.
    """
    for hidden in [
        r"^#.*|// (namespace|clang-format).*|\[\[nodiscard]]|\binline ",
        r"^namespace detail \{\n(?s:.*?)^\}",
        r"^( *) private:\n(?s:.*?)^\1\};",
        r"^namespace .*|^ *(public|protected):",
        r"(^ *///.*\n)*^ *(class|struct|enum class) [\w :]+;",
        r"(^ *///.*\n)*^.*detail::.*",
        # Constructors' initialiser lists, then bodies of several lines, then bodies of one.
        r"(?<=\))\s+: \w+[({<](?s:.*?)(?= \{\}?$)",
        r"(?:(?<=\))|(?<= const)|(?<= override)|= \[\]) \{\n( *)  (?s:.*?)^\1\}(\(\))?",
        r"(?:(?<=\))|(?<= const)|(?<= override)) \{.*\}$",
    ]:
        source = re.sub(hidden, "", source, flags=re.MULTILINE)
    return source


def words(text):
    return re.findall(r"\w+", text)


def test_the_page_is_current():
    assert api_cpp.page() == PAGE, "run docs/api_cpp.py"


@pytest.mark.parametrize("header", HEADERS)
def test_a_section_has_the_words_of_its_header(header):
    """Every name, type, default and comment, in the header's order."""
    section = re.search(rf"^`#include <plait/{header}>`.*\n((?s:.*?))(^## |\Z)", PAGE, re.MULTILINE)
    assert section, "the page lacks this header"
    source = (api_cpp.INCLUDE / header).read_text(encoding="utf-8")
    # The page puts a comment after its declaration, so the two are compared separately.
    comments = re.findall(r"//.*", public := public_text(source))
    signature = r"^ *(?:- |  )`([^`\n]+)`(?: \(protected\))?\\?$"
    signatures = re.findall(signature, section[1], re.MULTILINE)
    assert words(" ".join(signatures)) == words(re.sub(r"//.*", "", public))
    assert words(re.sub(signature, "", section[1], flags=re.MULTILINE)) == words(" ".join(comments))
